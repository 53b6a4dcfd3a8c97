"""The thread that writes a rank's pulse, and notices when the rank finishes no step. It only ever looks and writes."""

from __future__ import annotations

import resource
import shlex
import signal
import threading
import time
from typing import NamedTuple

from flagprof.capture import accelerators
from flagprof.capture.journal import Journal
from flagprof.capture.steps import boot_ns
from flagprof.capture.stopwatch import Stopwatch
from flagprof.capture.watching.device import DeviceClock
from flagprof.capture.watching.flight_recorder import FlightRecorder
from flagprof.capture.watching.held_gil import HeldGil
from flagprof.capture.watching.progress import Move, Progress
from flagprof.capture.watching.snapshots import Snapshots
from flagprof.model.parts import ACTIVITIES
from flagprof.model.pulse import PULSE_S, Ending, Pulse, Snapshot
from flagprof.model.records import ResumedRecord, StallRecord
from flagprof.store.pulse import GIL_STACKS

_LEAST_BEATS_IN_A_TIMEOUT = 8
_SHORTEST_BEAT_S = 0.05
_LAST_WAIT_S = 2


class _Report(NamedTuple):
    pulse: Pulse
    snapshot: Snapshot | None
    dumps: dict[str, bytes]


class Watchdog:
    def __init__(self, journal: Journal, progress: Progress, stopwatch: Stopwatch, device: DeviceClock) -> None:
        """Call it on the thread that trains."""
        self._journal = journal
        self._progress = progress
        self._stopwatch = stopwatch
        self._device = device
        self._training_thread = threading.get_ident()
        self._recorder = FlightRecorder()
        self._gil: HeldGil | None = None
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._move: Move | None = None
        """The one that the snapshots have been taken since."""
        self._snapshots: Snapshots | None = None
        self._stalled_since: Move | None = None
        self._stalls = 0
        self._unwritten: _Report | None = None
        self._written_snapshot: Snapshot | None = None
        self._written_dumps: dict[str, bytes] = {}
        self._is_write_queued = False

    def prepare_for_held_gil(self) -> None:
        gil = self._gil = HeldGil()
        self._journal.disk.run("making a file for stacks", lambda: gil.write_to(self._journal.folder.path / GIL_STACKS))

    def start(self) -> None:
        self.beat()
        self._journal.disk.flush()  # A rank that hangs at once still has a pulse.
        threading.Thread(target=self._run, name="flagprof-watchdog", daemon=True).start()

    def beat(self) -> None:
        """Any thread may call it, and none waits for another."""
        if self._lock.acquire(blocking=False):
            try:
                if not self._closed.is_set():
                    with self._journal.tolerating("watching for a stall"):
                        self._beat()
            finally:
                self._lock.release()

    def close(self, ending: Ending) -> None:
        """A rank that fails keeps its last snapshot, which shows where it was stuck."""
        self._closed.set()
        has_lock = self._lock.acquire(timeout=_LAST_WAIT_S)
        try:
            if self._gil:
                self._gil.close()
            self._note_recoveries()
            self._follow(self._progress.move)
            self._hand_over(self._pulse(self._progress.step, _age_ns(self._move), ending))
        finally:
            if has_lock:
                self._lock.release()

    @property
    def _beat_s(self) -> float:
        return max(min(PULSE_S, self._progress.timeout_ns / 1e9 / _LEAST_BEATS_IN_A_TIMEOUT), _SHORTEST_BEAT_S)

    def _run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # They are for the trainer's threads.
        while not self._closed.wait(self._beat_s):
            self.beat()

    def _beat(self) -> None:
        progress = self._progress
        self._disarm_gil_timer()
        self._note_recoveries()
        progress.update_timeout()
        step = progress.step  # Before the move, since the training thread changes them the other way round.
        move = progress.move
        self._follow(move)
        age_ns = _age_ns(move)
        self._arm_gil_timer(age_ns)
        # Snapshots begin early, so that every rank has one by the time that the first calls it a stall.
        if self._snapshots and age_ns >= progress.timeout_ns / 2:
            self._snapshots.look(age_ns, progress.timeout_ns, self._device.device)
        if progress.move is not move:  # A step has finished meanwhile, and the next beat says so.
            age_ns = 0
        if move and age_ns >= progress.timeout_ns and move != self._stalled_since:
            self._disarm_gil_timer()
            self._note_stall(move, step or 0, age_ns, self._activity)
            self._arm_gil_timer(age_ns)
        self._hand_over(self._pulse(step, age_ns, ending=None))

    def _follow(self, move: Move | None) -> None:
        if move != self._move:
            self._move = move
            self._snapshots = Snapshots(self._recorder, self._training_thread, move.last_step) if move else None

    def _arm_gil_timer(self, age_ns: int) -> None:
        if self._gil and self._move and not self._closed.is_set():
            timeout_ns = self._progress.timeout_ns
            self._gil.arm(max(timeout_ns - age_ns, timeout_ns / 2) / 1e9, self._beat_s)

    def _disarm_gil_timer(self) -> None:
        """Before writing to the log. That may block, which the timer would take for a held GIL."""
        if self._gil:
            self._gil.disarm()

    @property
    def _activity(self) -> str | None:
        part = self._stopwatch.part
        return part if part in ACTIVITIES else None

    def _note_stall(self, since: Move, step: int, age_ns: int, activity: str | None) -> None:
        self._stalled_since = since
        self._stalls += 1
        self._journal.disk.add_record(StallRecord(step, age_ns, activity))
        where = f"at step {step} ({activity})" if activity else f"at step {step}"
        command = f"flagprof status {shlex.quote(self._journal.manifest.plan.directory)}"
        self._journal.tell(f"stalled {where}: no step has finished for {age_ns / 1e9:.0f} s. See `{command}`.")

    def _note_recoveries(self) -> None:
        recoveries = self._progress.recoveries
        while recoveries:
            step, since, waited_ns = recoveries.popleft()
            if since != self._stalled_since:  # The process was suspended, or the GIL was held.
                self._note_stall(since, step, waited_ns, activity=None)
            self._journal.disk.add_record(ResumedRecord(step, waited_ns))
            self._journal.tell(f"moving again: step {step} has finished, after {waited_ns / 1e9:.0f} s.")

    def _pulse(self, step: int | None, age_ns: int, ending: Ending | None) -> Pulse:
        progress = self._progress
        return Pulse(
            time_ns=time.time_ns(),
            step=step,
            last_step=self._move.last_step if self._move else None,
            age_ns=age_ns,
            timeout_ns=progress.timeout_ns,
            activity=self._activity,
            step_ns=progress.step_ns,
            steps_per_s=progress.steps_per_s,
            training_ns=progress.training_ns,
            outside_ns=progress.outside_ns,
            stalls=self._stalls,
            has_snapshot=bool(self._snapshots and self._snapshots.latest),
            snapshot_is_stale=bool(self._snapshots and self._snapshots.is_stale),
            gil_offset=self._gil.written_bytes if self._gil else 0,
            uses_gpu=accelerators.in_use() is not None,
            peak_host_bytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
            peak_device_bytes=self._device.peak_bytes,
            ending=ending,
        )

    def _hand_over(self, pulse: Pulse) -> None:
        """While the disk stalls, each report takes the place of the one before."""
        snapshots = self._snapshots
        self._unwritten = _Report(pulse, snapshots.latest, snapshots.dumps) if snapshots else _Report(pulse, None, {})
        if not self._is_write_queued:
            self._is_write_queued = True
            self._journal.disk.run("writing its pulse", self._write)

    def _write(self) -> None:
        """Only for the disk's thread. The pulse comes last, since it vouches for the rest."""
        self._is_write_queued = False
        assert self._unwritten
        pulse, snapshot, dumps = self._unwritten
        folder = self._journal.folder
        try:
            if snapshot and snapshot is not self._written_snapshot:
                folder.write_snapshot(snapshot, {} if dumps is self._written_dumps else dumps)
                self._written_snapshot, self._written_dumps = snapshot, dumps
        finally:
            folder.write_pulse(pulse)


def _age_ns(move: Move | None) -> int:
    return boot_ns() - move.boot_ns if move else 0
