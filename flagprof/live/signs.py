"""Look at a job's ranks from outside: are they alive, and what have they saved?

No two hosts' clocks are compared. A rank on another host is alive if its files change while they are being looked at.
"""

from __future__ import annotations

import contextlib
import functools
import os
import time
from pathlib import Path

from flagprof.config.selection import compact, expand
from flagprof.errors import FlagprofError
from flagprof.live.tail import Tail, latest_attempts
from flagprof.load import stalls
from flagprof.load.discover import discover
from flagprof.load.dumps import read_dumps
from flagprof.load.runs import StoredRun, is_alive, select_run
from flagprof.model.manifest import Outcome
from flagprof.model.pulse import PULSE_S, Ending, Pulse, Snapshot
from flagprof.model.records import StepRecord
from flagprof.model.signs import JobSigns, Life, Signs
from flagprof.traces.flight_recorder import read_dump

_QUIET_S = 2.5 * PULSE_S
"""A rank that writes nothing for this long has fallen silent."""
_POLL_S = 0.1
_expand = functools.lru_cache(maxsize=64)(expand)
"""Every rank lists the whole job, and they share the result."""
_LONG_GONE_NS = 3600 * 10**9
"""A silent rank whose last word is this old has ended, however far its clock may be off."""


def look_at(path: Path, run_id: str | None, attempt: int | None) -> JobSigns:
    """By default, at each rank's latest attempt."""
    found = discover(path)
    if not found.rank_folders:
        files = [file for folder in found.folders for file in folder.files] if path.is_dir() else [path]
        if job := read_dumps(path, files):
            job.unreadable += found.unreadable
            return job
        raise FlagprofError(
            f"{path} holds neither a run of flagprof's nor a dump of the Flight Recorder. "
            "Give the profile_dir of a job with profile_watch on, or a folder of dumps."
        )
    selection = select_run(path, found.rank_folders, run_id, prefer_alive=True)
    if selection.run is None:
        raise FlagprofError(selection.unreadable[0])
    run = selection.run if attempt is None else _only_attempt(selection.run, attempt)
    latest = latest_attempts(run)
    newest = max(run.manifests, key=lambda manifest: (manifest.attempt, manifest.started_ns))
    job = JobSigns(
        ranks=[],
        world_size=newest.world_size,
        run_id=run.run_id,
        is_watched=newest.plan.watch,
        missing_ranks=run.missing_ranks(),
        unreadable=found.unreadable + selection.unreadable,
        stalled_attempts=_stalled_before(newest.attempt, run),
    )
    ranks = [_Rank(Tail(stored, 1 << 14)) for stored in latest if stored.manifest.rank < job.world_size]
    _await_signs_of_life(ranks)
    job.ranks = [rank.signs(job.unreadable) for rank in ranks]
    return job


def _only_attempt(run: StoredRun, attempt: int) -> StoredRun:
    ranks = [stored for stored in run.ranks if stored.manifest.attempt == attempt]
    if not ranks:
        known = compact(manifest.attempt for manifest in run.manifests)
        raise FlagprofError(f"Run {run.run_id} has no attempt {attempt}. Choose from: {known}.")
    return StoredRun(run.run_id, ranks)


def _stalled_before(attempt: int, run: StoredRun) -> list[int]:
    earlier = [stored for stored in run.ranks if stored.manifest.attempt < attempt]
    return sorted({stored.manifest.attempt for stored in earlier if stalls.present_stall(stored.folder)})


def _await_signs_of_life(ranks: list[_Rank]) -> None:
    deadline = time.monotonic() + _QUIET_S
    undecided = [rank for rank in ranks if not rank.is_decided]
    while undecided:
        time.sleep(_POLL_S)
        is_last_look = time.monotonic() > deadline
        for rank in undecided:
            rank.look_again()
        undecided = [] if is_last_look else [rank for rank in undecided if not rank.is_decided]


class _Rank:
    def __init__(self, tail: Tail) -> None:
        self._tail = tail
        self._folder = tail.folder.path
        self._is_local = tail.manifest.host == os.uname().nodename
        self._pulse: Pulse | None = None
        self._damage: str | None = None
        self._last_record: StepRecord | None = None
        self._has_moved = False
        self.look_again()
        self._has_moved = False

    def look_again(self) -> None:
        before = self._pulse, self._last_record
        self._read_pulse()
        for record in self._tail.read():
            if isinstance(record, StepRecord):
                self._last_record = record
        self._has_moved |= (self._pulse, self._last_record) != before

    @property
    def is_decided(self) -> bool:
        """Whether waiting for its files to change would tell nothing more."""
        life = self._life()
        if life is Life.GONE and self._is_local:  # Or it is in another container, under the same host name.
            return self._quiet_ns > _QUIET_S * 1e9
        if life is Life.MUTE:
            return self._pulse is not None and bool(stalls.read_gil_stacks(self._folder, self._pulse))
        return life is not Life.SILENT and life is not Life.GONE

    def signs(self, unreadable: list[str]) -> Signs:
        if self._has_moved:
            self._read_pulse()  # The other ranks may have taken a while.
        manifest = self._tail.manifest
        signs = Signs(rank=manifest.rank, life=self._life(), source=str(self._folder), host=manifest.host)
        signs.pulse = pulse = self._pulse
        if self._damage:
            unreadable.append(self._damage)
        if self._last_record:
            signs.step = self._last_record.step + 1
        if pulse is None or pulse.step is None:
            return signs

        signs.age_ns = pulse.age_ns
        has_stepped_since = signs.step is not None and signs.step > pulse.step and signs.life is not Life.EXITED
        signs.step = max(signs.step or 0, pulse.step)
        if has_stepped_since:
            signs.age_ns = 0
        if signs.life in (Life.SUSPENDED, Life.MUTE):
            signs.age_ns += max(self._quiet_ns, 0)
        signs.is_stalled = pulse.is_stalled_at(signs.age_ns)

        if not self._has_moved and (threads := stalls.read_gil_stacks(self._folder, pulse)):
            signs.threads = threads
            signs.holds_gil = signs.is_stalled = True
            signs.age_ns = max(signs.age_ns, pulse.timeout_ns)
        elif not has_stepped_since:
            try:
                if snapshot := stalls.read_snapshot(self._folder, pulse):
                    self._add_snapshot(signs, snapshot)
            except FlagprofError as error:
                unreadable.append(str(error))
        return signs

    def _add_snapshot(self, signs: Signs, snapshot: Snapshot) -> None:
        signs.threads = snapshot.threads
        # A job that is being torn down moves too, and there the snapshot from before is the one that counts.
        has_moved_on = signs.life is Life.ALIVE and signs.pulse is not None and signs.pulse.snapshot_is_stale
        signs.is_communicating = snapshot.is_communicating or has_moved_on
        signs.members = {name: _expand(ranks) for name, ranks in snapshot.groups.items()}
        if not signs.is_communicating:
            signs.dumps = [read_dump(self._folder / Path(name).name) for name in snapshot.dumps]

    def _read_pulse(self) -> None:
        try:
            self._pulse = stalls.read_pulse(self._folder)
            self._damage = None
        except FlagprofError as error:
            self._damage = str(error)

    @property
    def _quiet_ns(self) -> int:
        """The time since its last word, by its clock and ours."""
        last_ns = self._tail.manifest.started_ns
        if self._pulse:
            last_ns = self._pulse.time_ns
        elif self._last_record:
            last_ns = self._last_record.start_ns
        return time.time_ns() - last_ns

    def _life(self) -> Life:
        manifest = self._tail.manifest
        if self._pulse and self._pulse.ending:
            return Life.EXITED if self._pulse.ending is Ending.FINISHED else Life.FAILED
        if manifest.outcome is not Outcome.RUNNING:
            return Life.EXITED
        if self._has_moved:
            return Life.ALIVE
        if not self._is_local:
            return Life.GONE if self._quiet_ns > _LONG_GONE_NS else Life.SILENT
        state = _process_state(manifest.pid)
        if not is_alive(manifest) or state in ("Z", "X"):
            return Life.GONE
        if state in ("T", "t"):
            return Life.SUSPENDED
        if self._pulse is None:
            return Life.ALIVE
        if self._quiet_ns > _QUIET_S * 1e9 or stalls.read_gil_stacks(self._folder, self._pulse):
            return Life.MUTE
        return Life.ALIVE


def _process_state(pid: int) -> str | None:
    with contextlib.suppress(OSError, IndexError):
        return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()[0]
    return None
