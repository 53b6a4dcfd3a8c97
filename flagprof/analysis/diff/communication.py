"""What each kind of group moved on both sides, and how much of its exposed time was waiting."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from flagprof.analysis.diff.pairing import Pairing, Sample, Side
from flagprof.analysis.job.arrays import Column, Floats, added
from flagprof.analysis.job.calls import CallTable
from flagprof.analysis.job.catalogue import KINDS
from flagprof.analysis.job.job import Job
from flagprof.analysis.job.members import latest_ranks
from flagprof.config.selection import abridged
from flagprof.model.groups import Kind
from flagprof.model.summary import Run

_DIGITS = 6
"""Means are rounded to so many decimals, so that equal ones compare as equal however they were added up."""
_SAMPLES_AT_ONCE = 1024
_KINDS_WITHOUT_A_GROUP = {Kind.OTHER, Kind.PIPELINE}
"""What a call counts as where its group was not recorded."""


@dataclass
class Volume:
    """One side's communication in one kind of group, as means for a step over all the compared ranks."""

    calls: float = 0
    bytes: float | None = 0
    """None where the size of any call was not recorded."""
    exposed_ns: float = 0
    wait_ns: float | None = None
    """The part of `exposed_ns` before the last member came. None where no call was matched, as in a baseline."""
    transfer_ns: float | None = None
    """The rest of `exposed_ns`."""
    is_bound: bool = False
    """Some calls lack a member, so the waiting is at least, and the transfer at most, as given."""


@dataclass
class KindChange:
    """A side is None where it did not record its groups."""

    kind: str
    base: Volume | None
    new: Volume | None
    delta_ns: float | None
    """The change in exposed time."""

    @property
    def wait_delta_ns(self) -> float | None:
        """The part of `delta_ns` that is waiting, where both sides have all members."""
        base, new = self.base, self.new
        if base is None or new is None or base.wait_ns is None or new.wait_ns is None:
            return None
        return None if base.is_bound or new.is_bound else new.wait_ns - base.wait_ns


@dataclass
class Communication:
    kinds: list[KindChange] = field(default_factory=list)
    """The largest change first."""
    has_strangers: bool = False
    """Whether a side holds ranks of several jobs."""
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def transfer_delta_ns(self) -> float | None:
        """The change in the time of moving data, over the kinds in which both sides can tell it from waiting."""
        deltas_ns = []
        for kind in self.kinds:
            if kind.delta_ns is not None and kind.wait_delta_ns is not None:
                deltas_ns.append(kind.delta_ns - kind.wait_delta_ns)
        return sum(deltas_ns) if deltas_ns else None


def by_kind(pairing: Pairing) -> Communication:
    result = Communication()
    base, new = (_volumes(side, result) for side in pairing.sides)
    # Calls that name no group can be set against their like, but not against calls that are sorted by kind.
    if base and new and _names_groups(base) != _names_groups(new):
        base, new = (base, None) if _names_groups(base) else (None, new)
    for kind in (base or {}) | (new or {}):
        change = KindChange(kind, _volume_of(kind, base), _volume_of(kind, new), delta_ns=None)
        if change.base and change.new:
            change.delta_ns = change.new.exposed_ns - change.base.exposed_ns
        result.kinds.append(change)
    result.kinds.sort(key=_largest_first)
    for side, volumes in zip(pairing.sides, (base, new), strict=True):
        if result.kinds and (volumes is None or (volumes and not _names_groups(volumes))):
            result.notes.append(_not_recorded(side))
    return result


def _volume_of(kind: str, volumes: dict[str, Volume] | None) -> Volume | None:
    if volumes is None:
        return None
    return volumes.get(kind, Volume(wait_ns=0, transfer_ns=0))


def _largest_first(change: KindChange) -> tuple[float, float, str]:
    exposed_ns = max(volume.exposed_ns for volume in (change.base, change.new) if volume)
    return -abs(change.delta_ns or 0), -exposed_ns, change.kind


def _names_groups(volumes: dict[str, Volume]) -> bool:
    return any(kind not in _KINDS_WITHOUT_A_GROUP or volume.bytes is not None for kind, volume in volumes.items())


def _not_recorded(side: Side) -> str:
    if any(run.is_baseline for run in side.runs):
        remedy = "Save the baseline again, from a capture of this release."
    else:
        remedy = "A capture of this release records them by default."
    return f"The {side.name} side did not record the groups of its collectives. {remedy}"


def _volumes(side: Side, result: Communication) -> dict[str, Volume] | None:
    """None where any step lacks the figures. All runs weigh the same, and so do all ranks of a run."""
    if any(step.traffic is None for _, step in side.steps):
        return None
    volumes: defaultdict[str, Volume] = defaultdict(Volume)
    for samples in side.samples:
        for sample in samples:
            _add_traffic(volumes, sample, weight=1 / (len(side.samples) * len(samples) * len(sample)))
    if volumes and all(step.exchanges is not None for _, step in side.steps):
        for run, samples in zip(side.runs, side.samples, strict=True):
            _add_waiting(volumes, samples, _job_of(run, result), shares=len(side.samples) * len(samples))
    for volume in volumes.values():
        _finish(volume)
    return dict(volumes)


def _job_of(run: Run, result: Communication) -> Job:
    job = Job.of(latest_ranks(run, warnings=[]))
    if job.strangers:
        result.has_strangers = True
        result.warnings.append(
            f"{run.path}: rank(s) {abridged(job.strangers)} seem to be of another job. Give the folder of one job."
        )
    elif job.has_mismatches:
        result.warnings.append(f"{run.path}: some collectives do not match up. `flagprof collectives` says which.")
    return job


def _add_traffic(volumes: defaultdict[str, Volume], sample: Sample, weight: float) -> None:
    for _, step in sample:
        for kind, traffic in (step.traffic or {}).items():
            volume = volumes[kind]
            volume.calls += weight * traffic.calls
            volume.exposed_ns += weight * traffic.exposed_ns
            if traffic.bytes is None:
                volume.bytes = None
            elif volume.bytes is not None:
                volume.bytes += weight * traffic.bytes


def _add_waiting(volumes: defaultdict[str, Volume], samples: list[Sample], job: Job, shares: int) -> None:
    """Each sample weighs as one of so many `shares`."""
    waits = {number: _waits_in(matching.table) for number, matching in job.matchings.items()}
    for start in range(0, len(samples), _SAMPLES_AT_ONCE):
        calls = []
        weights = []
        for sample in samples[start : start + _SAMPLES_AT_ONCE]:
            for rank, step in sample:
                matching = job.matchings.get(step.step)
                if matching and rank.rank is not None and rank.source.device is None and matching.has(rank.rank):
                    calls.append(waits[step.step][matching.table.slices[rank.rank]])
                    weights.append(1 / (shares * len(sample)))
                else:
                    for kind in step.traffic or {}:
                        volumes[kind].is_bound = True
        if calls:
            _add_calls(volumes, np.concatenate(calls), np.repeat(weights, [len(own) for own in calls]))


def _waits_in(calls: CallTable) -> Column:
    """A row for each call: its kind, whether it is a bound, whether it has a partner, and its exposed waiting."""
    # Other work hides an exchange's beginning, and the transfer is its end.
    wait_ns = np.maximum(calls.exposed_ns - calls.transfer_ns, 0)
    return np.column_stack([calls.kind, calls.is_bound | ~calls.is_matched, calls.has_partner, wait_ns])


def _add_calls(volumes: defaultdict[str, Volume], calls: Column, weights: Floats) -> None:
    kinds, is_bound, has_partner, wait_ns = calls.T
    for kind in np.flatnonzero(np.bincount(kinds)).tolist():
        volume = volumes[KINDS[kind].value]
        volume.is_bound |= bool(is_bound[kinds == kind].any())
        counted = (kinds == kind) & (has_partner > 0)
        if counted.any():
            volume.wait_ns = added(volume.wait_ns or 0, weights[counted] * wait_ns[counted])


def _finish(volume: Volume) -> None:
    volume.calls = round(volume.calls, _DIGITS)
    if volume.bytes is not None:
        volume.bytes = round(volume.bytes)
    if volume.wait_ns is None:
        volume.is_bound = False
    else:
        volume.transfer_ns = volume.exposed_ns - volume.wait_ns
