"""The callback's state machine: it sees each step begin and end, and drives the backend.

Once training runs, nothing here may raise. A failure is recorded, and training goes on.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from types import TracebackType
from typing import Any, ClassVar

from flagprof.capture import facts, gpu, tensorboard
from flagprof.capture.backends import BACKENDS
from flagprof.capture.counting import Counters
from flagprof.capture.disk import Disk
from flagprof.capture.exits import ExitGuard, signals_held
from flagprof.capture.history import History
from flagprof.capture.memory import MemoryHistory
from flagprof.capture.phases import Phases
from flagprof.capture.schedule import AFTER_SLOW_STEP, Schedule
from flagprof.capture.watch import Watch
from flagprof.config.selection import RING_STEPS, Window
from flagprof.errors import say
from flagprof.masking import mask_text
from flagprof.model.manifest import Capture, CaptureState, Manifest
from flagprof.model.records import SkippedRecord, StepRecord, TriggerRecord
from flagprof.store.folder import RankFolder

_LONG_STALL_NS = 300 * 10**9  # Half of NCCL's default time-out.
_LAST_WAIT_S = 30
_HURRIED_LAST_WAIT_S = 5


class Recorder:
    _attached: ClassVar[Recorder | None] = None

    def __init__(self, folder: RankFolder, manifest: Manifest, python: str) -> None:
        self.plan = manifest.plan
        self.folder = folder
        self.manifest = manifest
        self.source: str | None = None
        """Who marks the steps, once a trainer or the user's loop has claimed that."""
        self.why_steps_ceased = ""
        """From an adapter that may have lost sight of the steps. It is said if the window is missed."""
        self._disk = Disk(folder, self._disk_problem)
        self._backend = BACKENDS[self.plan.profiler](manifest, self._disk, self._make_way)
        self.phases = Phases(self._backend)
        self._counters = Counters(self._disk, python)
        self._history = History(self.plan.window)
        self._guard = ExitGuard(lambda signal: self._leave(True, signal), self._backend.writes_at_exit)
        self._capture: Capture | None = None
        self._memory: MemoryHistory | None = None
        self._tracing = False
        """False for a window whose profiler failed to start: its steps are recorded all the same."""
        self._current: StepRecord | None = None
        self._marker: list[Any] = []
        self._schedule = Schedule(self.plan)
        self._watch: Watch | None = None
        self._ring: deque[StepRecord] | None = None
        """While the backend traces every step: the records of the last few that no capture has taken."""
        self._closed = False
        self._pid = os.getpid()
        manifest.pid = self._pid
        atexit.register(lambda: self._leave(hasattr(sys, "last_value"), None))
        with self.tolerating("preparing the profiler"):
            self._backend.prepare()

    @classmethod
    def attach(cls, folder: RankFolder, python: str) -> Recorder:
        manifest = folder.read_manifest()
        manifest.attached, manifest.pid = True, os.getpid()
        folder.write_manifest(manifest)
        cls._attached = cls(folder, manifest, python)
        return cls._attached

    @classmethod
    def attached(cls) -> Recorder | None:
        """The recorder that the wrapper put into this process, while it is open."""
        return cls._attached if cls._attached and cls._attached.live else None

    @property
    def live(self) -> bool:
        return not self._closed and os.getpid() == self._pid

    @property
    def has_begun(self) -> bool:
        """Whether anything has been recorded."""
        return self._history.last is not None or bool(self.manifest.captures)

    def claim(self, source: str, overrule: bool = False) -> bool:
        """Let `source` mark the steps from now on, in place of counting optimizer steps. The first claim holds."""
        if self.source is None or (overrule and self.source != source):
            self.source = source
            self.abandon()
            self._history = History(self.plan.window)
        return self.source == source

    def step(self, step: int, source: str) -> _Step:
        return _Step(self, step, source)

    def begin(self, step: int, source: str) -> None:
        if not self.live:
            return
        self.abandon()
        first = self._history.first is None
        for problem in self._history.saw(step):
            self.problem(problem)
        if first:
            self._introduce(source)
        while self._watch and self._watch.requests:
            self._answer(self._watch, step)
        if not self._schedule.wants(step):
            self._stop()
        elif not self._capture:
            self._start(step, first)
        if self._tracing or self._ring is not None:
            with self.tolerating("marking a step"):
                self._marker = [self._backend.open_range(f"ProfilerStep#{step}")]
                self.phases.enable()
        self._current = StepRecord(step, time.time_ns(), _boot_ns(), host_ns=0)

    def end(self, numbers: int = 1) -> None:
        """`numbers` is by how much the trainer's count of steps has risen in this one."""
        if not self.live or (record := self._current) is None:
            return
        step = record.step
        record = record._replace(host_ns=_boot_ns() - (record.boot_ns or 0))
        self._unmark(record)
        timed_enough = self._history.finished(step, record.host_ns, captured=self._capture is not None)
        slow = not self._capture and self._schedule.is_slow(step, record.host_ns)
        for skipped in filter(self._schedule.wants, range(step + 1, step + numbers)):
            self._history.skipped(skipped)
            self._disk.add_record(SkippedRecord(skipped))
        if self._capture:
            self._record(self._capture, record)
            if not self._schedule.wants(step + numbers):
                self._stop()
        elif self._watch:
            self._disk.add_record(record)
            if self._ring is not None:
                self._ring.append(record)
        if slow:
            self._catch(step, record.host_ns)
        if timed_enough:
            self._hand_over_manifest()
        self._pass_on_counts()

    def abandon(self) -> None:
        """Leave the open step unrecorded. Its kernels count as unassigned."""
        self._unmark(None)

    def _unmark(self, record: StepRecord | None) -> None:
        self._current = None
        if self._marker and self.live:
            self.phases.disable()
            with self.tolerating("marking a step"):
                self._backend.close_range(self._marker.pop())
                self._backend.step_ended(record)

    def _record(self, capture: Capture, *records: StepRecord) -> None:
        for record in records:
            self._disk.add_record(record._replace(capture=capture.name))
        self._disk.flush()  # So that the record survives a crash in the next step.

    def _answer(self, watch: Watch, step: int) -> None:
        """A request that comes late is refused, so that every rank that captures has the same steps."""
        with self.tolerating("reading a trigger"):
            request = watch.requests.popleft()
            window = Window(request.start, request.end)
            if accepted := step <= window.start:
                self._schedule.add(window)
            self._disk.add_record(TriggerRecord(step, request.name, window.start, window.end, accepted))

    def _catch(self, step: int, host_ns: int) -> None:
        self.manifest.slow_steps.append(step)
        what = "it and its neighbours" if self._ring else f"the next {AFTER_SLOW_STEP} steps"
        say(f"rank {self.manifest.rank}: step {step} was slow ({host_ns / 1e6:.1f} ms), so capturing {what}.")
        if self._ring:
            self._start(self._ring[0].step, False, list(self._ring))

    def close(self, hurried: bool = False) -> None:
        """`hurried` means that the job is failing: peers may be gone, and torchrun's kill may be 30 s away."""
        if not self.live:
            return
        with signals_held():
            self.abandon()
            if hurried and self._ring and not self._capture:
                self._start(self._ring[0].step, False, list(self._ring))
            self._stop(hurried=hurried, closing=True)
            self._end_ring(hurried)
            if helper := self._backend.finish():
                self._counters.adopt(helper)
            self._closed = True
            self.manifest.outcome, problem = self._history.outcome(self.manifest.captures)
            if problem:
                self.problem(f"{problem} {self.why_steps_ceased}".strip())
            self._write_the_rest(_HURRIED_LAST_WAIT_S if hurried else _LAST_WAIT_S)
        self._stand_down()
        self._counters.wait(hurried)
        self._pass_on_counts()
        self._disk.flush()
        self._disk.close()

    def _write_the_rest(self, patience_s: float) -> None:
        self._hand_over_manifest()
        self._disk.flush(patience_s, even_if_stalled=True)
        if unwritten := self._disk.unwritten_records:
            self.manifest.unwritten_records = unwritten
            self.problem(f"{unwritten} step record(s) could not be written.")
        for path in self._disk.unmoved_files:
            self.problem(
                f"{path} on {self.manifest.host} has not reached the profile disk. Copy it into this rank's folder."
            )

    def _leave(self, hurried: bool, signal: int | None) -> None:
        if os.getpid() == self._pid:
            self.close(hurried)
            with self.tolerating("leaving"):
                self._backend.leaving(signal)

    def problem(self, text: str) -> None:
        """Say it in the log now, and keep it for `flagprof steps`."""
        text = mask_text(text)
        if text not in self.manifest.problems:
            self.manifest.problems.append(text)
            say(f"WARNING: rank {self.manifest.rank}: {text}")
            self.save()

    def _disk_problem(self, text: str) -> None:
        """This may run on the disk's thread, so it reads nothing that a step changes."""
        if text not in self.manifest.problems:
            self.manifest.problems.append(text)
            say(f"WARNING: rank {self.manifest.rank}: {text}")
            self._disk.amend_problems(list(self.manifest.problems))

    @contextlib.contextmanager
    def tolerating(self, doing: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.problem(f"Profiling failed while {doing}: {type(error).__name__}: {error}. Training goes on.")

    def save(self) -> None:
        self._hand_over_manifest()
        self._disk.flush()

    def _hand_over_manifest(self) -> None:
        """Have it written soon, without waiting for that."""
        self.manifest.first_step, self.manifest.last_step = self._history.first, self._history.last
        self.manifest.steps_split = self._history.split
        self.manifest.step_times = self._history.step_times()
        self._disk.set_manifest(self.manifest)

    def _pass_on_counts(self) -> None:
        if not (counts := self._counters.take_counts()):
            return
        doing = "writing counts to TensorBoard"
        with self.tolerating(doing):
            if writer := tensorboard.open_writer():
                manifest = self.manifest
                self._disk.run(doing, partial(tensorboard.write, writer, counts, manifest.rank, manifest.step_source))

    def _introduce(self, source: str) -> None:
        self.manifest.step_source = source
        with self.tolerating("reading the trainer's versions"):
            self.manifest.versions |= facts.versions()
            self.manifest.coordinates = facts.coordinates()
        if self.plan.memory_history and not self._memory:
            with self.tolerating("recording the memory history"):
                self._memory = MemoryHistory(self._disk)
        if self.plan.watch and not self._watch:
            self._watch = Watch(self._disk)
        with self.tolerating("preparing the profiler"):
            self._backend.training_begins(self._counters.python)
            if self.plan.slow_step and self._backend.can_ring:
                self._backend.start_ring()
                self._ring = deque(maxlen=RING_STEPS)
        self.save()

    def _start(self, step: int, first: bool, from_ring: Sequence[StepRecord] = ()) -> None:
        captures = self.manifest.captures
        if not captures or self._backend.state_after_stop == CaptureState.SAVED:
            captures.append(Capture(f"rank{self.manifest.rank}-step{step}", steps_from_ring=len(from_ring)))
        capture = self._capture = captures[-1]
        started = time.perf_counter_ns()
        if from_ring:
            self._record(capture, *from_ring)
        if self._ring:
            self._ring.clear()
        self._guard.arm()
        with signals_held():
            capture.state, capture.gpu = CaptureState.RECORDING, bool(gpu.cuda())
            with self.tolerating("starting the profiler"):
                self._backend.start(capture, first)
                self._tracing = True
            capture.start_stall_ns = max(capture.start_stall_ns or 0, time.perf_counter_ns() - started)
            self.save()

    def _stop(self, hurried: bool = False, closing: bool = False) -> None:
        if self._capture is None:
            return
        started = time.perf_counter_ns()
        with signals_held():
            capture, tracing, stopped = self._capture, self._tracing, False
            self._capture, self._tracing, capture.gpu = None, False, bool(gpu.cuda())
            self._schedule.spend(-1 if self._history.last is None else self._history.last)
            if tracing:
                with self.tolerating("saving the trace"):
                    self._backend.stop(capture, hurried=hurried, final=closing)
                    stopped = True
            capture.failed |= not stopped
            capture.state = self._backend.state_after_stop
            if capture.state == CaptureState.SAVED and not stopped:
                capture.state = CaptureState.LOST
            if self._memory:
                with self.tolerating("saving the memory snapshot"):
                    self._memory.snapshot(f"rank{self.manifest.rank}-after-step{self._history.last}")
            stall_ns = time.perf_counter_ns() - started
            capture.stop_stall_ns = max(capture.stop_stall_ns or 0, stall_ns)
            self.save()
            if stopped:
                say(f"rank {self.manifest.rank}: window closed in {stall_ns / 1e9:.2f} s; see {self.folder.path}")
            if capture.state == CaptureState.SAVED and not self._backend.counts_itself:
                self._counters.count(capture)
            if stall_ns > _LONG_STALL_NS:
                self.problem("Saving took so long that waiting ranks could time out. Capture fewer steps.")
        self._stand_down()

    def _stand_down(self) -> None:
        """A rank that is stuck in a collective cannot run a signal handler, so have one only while it is needed."""
        if not self._backend.writes_at_exit:
            self._guard.disarm()

    def _end_ring(self, hurried: bool) -> None:
        if self._ring is not None:
            self._ring = None
            with self.tolerating("stopping the profiler"):
                self._backend.switch_off(hurried)

    def _make_way(self) -> None:
        """The trainer is starting a profiler of its own, and two cannot run."""
        if (self._capture or self._ring is not None) and self.live:
            self.problem("The trainer started its own torch.profiler, which ended the window. Turn that one off.")
            self._schedule.give_up(self._current.step if self._current else (self._history.last or 0) + 1)
            self.abandon()
            self._stop(closing=True)
            self._end_ring(False)


def _boot_ns() -> int:
    """A steady clock, and the one that ROCm's tools use."""
    return time.clock_gettime_ns(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class _Step:
    def __init__(self, recorder: Recorder, step: int, source: str) -> None:
        self._recorder, self._step, self._source = recorder, step, source

    def __enter__(self) -> None:
        self._recorder.begin(self._step, self._source)

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is None:
            self._recorder.end()
        else:
            self._recorder.abandon()
