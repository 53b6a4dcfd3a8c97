"""Look at a job's ranks from outside: are they alive, and what have they saved?

No two hosts' clocks are compared. A rank on another host is alive if its files change while they are being looked at.
"""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path

from flagprof.config.selection import compact
from flagprof.errors import FlagprofError
from flagprof.live.glances import Glance, SnapshotOf, glance_at, read_saved
from flagprof.live.tail import find_job, latest_attempts
from flagprof.load.dumps import read_dumps
from flagprof.load.runs import StoredRank, StoredRun, is_alive, select_run
from flagprof.load.stalls import present_stall
from flagprof.model.manifest import Outcome
from flagprof.model.pulse import PULSE_S, Ending
from flagprof.model.signs import JobSigns, Life, Saved, Signs
from flagprof.model.workers import InThisProcess, Workers

_QUIET_S = 2.5 * PULSE_S
"""A rank that writes nothing for this long has fallen silent."""
_POLL_S = 0.1
_FEW_RANKS = 256
"""Looking again at so few takes less time than starting workers."""
_LONG_GONE_NS = 3600 * 10**9
"""A silent rank whose last word is this old has ended, however far its clock may be off."""


def look_at(path: Path, run_id: str | None, attempt: int | None, workers: Workers) -> JobSigns:
    """By default, at each rank's latest attempt."""
    found = find_job(path)
    if not found.rank_folders:
        files = [file for folder in found.folders for file in folder.files] if path.is_dir() else [path]
        if job := read_dumps(path, files, workers):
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
        stalled_attempts=_stalled_before(newest.attempt, run, workers),
    )
    ranks = [_Rank(stored) for stored in latest if stored.manifest.rank < job.world_size]
    _await_signs_of_life(ranks, workers)
    job.ranks = [rank.signs() for rank in ranks]
    if any(signs.is_stalled for signs in job.ranks):
        _look_again([rank for rank in ranks if rank.has_moved], workers)  # The other ranks may have taken a while.
        job.ranks = [rank.signs() for rank in ranks]
        _add_snapshots(job, ranks, workers)
    job.unreadable += [rank.seen.damage for rank in ranks if rank.seen.damage]
    return job


def _only_attempt(run: StoredRun, attempt: int) -> StoredRun:
    ranks = [stored for stored in run.ranks if stored.manifest.attempt == attempt]
    if not ranks:
        known = compact(manifest.attempt for manifest in run.manifests)
        raise FlagprofError(f"Run {run.run_id} has no attempt {attempt}. Choose from: {known}.")
    return StoredRun(run.run_id, ranks)


def _stalled_before(attempt: int, run: StoredRun, workers: Workers) -> list[int]:
    earlier = [stored for stored in run.ranks if stored.manifest.attempt < attempt]
    if not earlier:
        return []
    stalls = workers.map(present_stall, [stored.folder.absolute() for stored in earlier], "Reading earlier attempts")
    return sorted({stored.manifest.attempt for stored, stall in zip(earlier, stalls, strict=True) if stall})


def _await_signs_of_life(ranks: list[_Rank], workers: Workers) -> None:
    """Every rank has `_QUIET_S` to show life, however long it takes to look at them all."""
    _look(ranks, workers)
    deadline = time.monotonic() + _QUIET_S
    undecided = [rank for rank in ranks if not rank.is_decided]
    while undecided:
        time.sleep(_POLL_S)
        is_last_look = time.monotonic() > deadline
        _look_again(undecided, workers)
        undecided = [] if is_last_look else [rank for rank in undecided if not rank.is_decided]


def _look_again(ranks: list[_Rank], workers: Workers) -> None:
    _look(ranks, workers if len(ranks) > _FEW_RANKS else InThisProcess())


def _look(ranks: list[_Rank], workers: Workers) -> None:
    """The clock and the processes come before the files. So a slow read makes no rank seem quiet, or killed."""
    now_ns = time.time_ns()
    processes = [rank.process() for rank in ranks]
    glances = workers.map(glance_at, [rank.folder for rank in ranks], "Looking at ranks")
    for rank, process, glance in zip(ranks, processes, glances, strict=True):
        rank.note(glance, process, now_ns)


def _add_snapshots(job: JobSigns, ranks: list[_Rank], workers: Workers) -> None:
    wanted = [(signs, snapshot) for signs, rank in zip(job.ranks, ranks, strict=True) if (snapshot := rank.snapshot())]
    found = workers.map(read_saved, [snapshot for _, snapshot in wanted], "Reading stacks and dumps")
    for (signs, _), (saved, damage) in zip(wanted, found, strict=True):
        signs.saved = saved
        if damage:
            job.unreadable.append(damage)


class _Rank:
    def __init__(self, stored: StoredRank) -> None:
        self._stored = stored
        self._manifest = stored.manifest
        self.folder = stored.folder.absolute()
        """For workers, which may be in other folders."""
        self.seen = Glance()
        self.has_moved = False
        self._seen_after_ns: int | None = None
        self._process: Life | None = None

    def process(self) -> Life | None:
        """What the system says of it now. None for a rank on another host."""
        if self._manifest.host != os.uname().nodename:
            return None
        state = _process_state(self._manifest.pid)
        if not is_alive(self._manifest) or state in ("Z", "X"):
            return Life.GONE
        return Life.SUSPENDED if state in ("T", "t") else Life.ALIVE

    def note(self, glance: Glance, process: Life | None, seen_after_ns: int) -> None:
        before = self.seen
        if glance.damage:
            glance = glance._replace(pulse=before.pulse)
        if self._seen_after_ns is not None:
            self.has_moved |= (glance.pulse, glance.last_step) != (before.pulse, before.last_step)
        self.seen = glance
        self._process = process
        self._seen_after_ns = seen_after_ns

    @property
    def is_decided(self) -> bool:
        """Whether waiting for its files to change would tell nothing more."""
        life = self._life()
        if life is Life.GONE and self._process:  # Or it is in another container, under the same host name.
            return self._quiet_ns > _QUIET_S * 1e9
        if life is Life.MUTE:
            return self.seen.under_gil is not None
        return life is not Life.SILENT and life is not Life.GONE

    def signs(self) -> Signs:
        """Without its snapshot."""
        manifest = self._manifest
        signs = Signs(rank=manifest.rank, life=self._life(), source=str(self._stored.folder), host=manifest.host)
        signs.pulse = pulse = self.seen.pulse
        if self.seen.last_step and manifest.plan.watch:  # Else it is only the last that was captured.
            signs.step = self.seen.last_step.step + 1
        if pulse is None or pulse.step is None:
            return signs

        signs.step = max(signs.step or 0, pulse.step)
        signs.age_ns = 0 if self._has_stepped_since_pulse else pulse.age_ns
        if signs.life in (Life.SUSPENDED, Life.MUTE):
            signs.age_ns += max(self._quiet_ns, 0)
        signs.is_stalled = pulse.is_stalled_at(signs.age_ns)
        if self._holds_gil:
            signs.saved = Saved(place=self.seen.under_gil, holds_gil=True)
            signs.is_stalled = True
            signs.age_ns = max(signs.age_ns, pulse.timeout_ns)
        return signs

    def snapshot(self) -> SnapshotOf | None:
        """None unless it has one that shows where it is."""
        pulse = self.seen.pulse
        if pulse is None or pulse.step is None or not pulse.has_snapshot:
            return None
        if self._holds_gil or self._has_stepped_since_pulse:
            return None
        # A job that is being torn down moves too, and there the snapshot from before is the one that counts.
        return SnapshotOf(self.folder, pulse, has_moved_on=self._life() is Life.ALIVE and pulse.snapshot_is_stale)

    @property
    def _holds_gil(self) -> bool:
        return self.seen.under_gil is not None and not self.has_moved

    @property
    def _has_stepped_since_pulse(self) -> bool:
        pulse, last = self.seen.pulse, self.seen.last_step
        if pulse is None or pulse.step is None or last is None:
            return False
        return last.step >= pulse.step and self._life() is not Life.EXITED

    @property
    def _quiet_ns(self) -> int:
        """The time from its last word until it was last looked at, by its clock and ours."""
        assert self._seen_after_ns is not None
        last_ns = self._manifest.started_ns
        if self.seen.pulse:
            last_ns = self.seen.pulse.time_ns
        elif self.seen.last_step:
            last_ns = self.seen.last_step.start_ns
        return self._seen_after_ns - last_ns

    def _life(self) -> Life:
        pulse = self.seen.pulse
        if pulse and pulse.ending:
            return Life.EXITED if pulse.ending is Ending.FINISHED else Life.FAILED
        if self._manifest.outcome is not Outcome.RUNNING or self.seen.has_exited:
            return Life.EXITED
        if self.has_moved:
            return Life.ALIVE
        if self._process is None:
            return Life.GONE if self._quiet_ns > _LONG_GONE_NS else Life.SILENT
        if self._process is Life.ALIVE and pulse and (self._quiet_ns > _QUIET_S * 1e9 or self.seen.under_gil):
            return Life.MUTE
        return self._process


def _process_state(pid: int) -> str | None:
    with contextlib.suppress(OSError, IndexError):
        return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()[0]
    return None
