"""Say when the waiting leads to a rank that was not recorded."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean, median, median_low
from typing import NamedTuple

import numpy as np

from flagprof.analysis.job import lateness
from flagprof.analysis.job.calls import CallTable
from flagprof.analysis.job.catalogue import KINDS
from flagprof.analysis.job.job import Job
from flagprof.analysis.job.standings import UnrecordedSource
from flagprof.analysis.job.waiting import Sources
from flagprof.model.groups import Kind


class _Holds:
    """How each rank was held in one step, in the kinds of group that lack a member in some step."""

    def __init__(self, table: CallTable, kinds: set[Kind]) -> None:
        self.table = table
        self.lacking = {kind: table.sums_by_rank(table.is_of(kind) & (table.absent > 0)) for kind in kinds}
        """How many of its calls lack a member."""
        self.held_ns = {kind: table.sums_by_rank(table.is_of(kind) * table.blocked_ns) for kind in kinds}
        self._undecided_ns = table.undecided_ns(table.blocked_wait_ns())

    def undecided(self, rank: int, kind: Kind) -> Iterator[tuple[tuple[int, ...], int]]:
        """For each call that lacks members: those, and the time that may be a wait for them."""
        own = self.table.slices[rank]
        absent = self.table.absent[own]
        chosen = (self.table.kind[own] == KINDS.index(kind)) & (absent > 0)
        for index, time_ns in zip(absent[chosen].tolist(), self._undecided_ns[own][chosen].tolist(), strict=True):
            yield self.table.absences[index], time_ns


class _Suspicion(NamedTuple):
    absent: tuple[int, ...]
    seen_from: int
    excess_ns: float


def find_unrecorded_source(job: Job, sources: Sources) -> UnrecordedSource | None:
    """It shows as a rank that spends longer in some group than its replicas do in theirs, while others wait for it."""
    tables = [matching.table for matching in job.matchings.values()]
    kinds = {KINDS[index] for table in tables for index in np.unique(table.kind[table.absent > 0]).tolist()}
    if not kinds:
        return None
    holds = [_Holds(table, kinds) for table in tables]
    replicas: defaultdict[int | None, list[int]] = defaultdict(list)
    for rank in job.ranks:
        replicas[job.stages.get(rank)].append(rank)
    suspicions = [
        each for ranks in replicas.values() for each in _suspicions(job, ranks, holds) if sources.absent[each.absent]
    ]
    if not suspicions:
        return None
    absent = max(suspicions, key=lambda each: sources.absent[each.absent]).absent
    suspicions = [each for each in suspicions if each.absent == absent]
    seen_from = sorted({each.seen_from for each in suspicions})
    return UnrecordedSource(list(absent), seen_from, max(each.excess_ns for each in suspicions))


def _suspicions(job: Job, replicas: list[int], holds: list[_Holds]) -> Iterator[_Suspicion]:
    steps = [step for step in holds if all(rank in step.table.exchanges for rank in replicas)]
    kinds = {kind for step in steps for kind, counts in step.lacking.items() if any(counts[rank] for rank in replicas)}
    if len(replicas) < 2 or not kinds:
        return
    wall_ns = median(step.wall_ns or step.host_ns for rank in replicas for step in job.ranks[rank].counted_steps)
    for kind in sorted(kinds):
        for rank, excess_ns in _held_longer(steps, replicas, kind).items():
            if not lateness.is_steadily_late(excess_ns, wall_ns):
                continue
            undecided_ns: defaultdict[tuple[int, ...], float] = defaultdict(float)
            for step in steps:
                for absent, time_ns in step.undecided(rank, kind):
                    undecided_ns[absent] += time_ns
            if undecided_ns and lateness.explains(max(undecided_ns.values()), sum(excess_ns)):
                yield _Suspicion(max(undecided_ns, key=undecided_ns.__getitem__), rank, fmean(excess_ns))


def _held_longer(steps: list[_Holds], replicas: list[int], kind: Kind) -> dict[int, list[int]]:
    """For each rank and step, how much longer than is usual it was held in that kind of group."""
    excess_ns: dict[int, list[int]] = {rank: [] for rank in replicas}
    for step in steps:
        held_ns = [step.held_ns[kind][rank] for rank in replicas]
        usual_ns = median_low(held_ns)
        for rank, own_ns in zip(replicas, held_ns, strict=True):
            excess_ns[rank].append(own_ns - usual_ns)
    return excess_ns
