"""Say when the waiting leads to a rank that was not recorded."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean, median, median_low
from typing import NamedTuple

from flagprof.analysis.job import lateness
from flagprof.analysis.job.job import Job
from flagprof.analysis.job.matching import Call
from flagprof.analysis.job.standings import UnrecordedSource
from flagprof.analysis.job.waiting import Sources
from flagprof.model.groups import Kind

_Calls = dict[int, list[Call]]
"""One step's calls, by rank."""


class _Suspicion(NamedTuple):
    absent: tuple[int, ...]
    seen_from: int
    excess_ns: float


def find_unrecorded_source(job: Job, sources: Sources) -> UnrecordedSource | None:
    """It shows as a rank that spends longer in some group than its replicas do in theirs, while others wait for it."""
    replicas: defaultdict[int | None, list[int]] = defaultdict(list)
    for rank in job.ranks:
        replicas[job.stages.get(rank)].append(rank)
    suspicions = [
        each for ranks in replicas.values() for each in _suspicions(job, ranks) if sources.absent[each.absent]
    ]
    if not suspicions:
        return None
    absent = max(suspicions, key=lambda each: sources.absent[each.absent]).absent
    suspicions = [each for each in suspicions if each.absent == absent]
    seen_from = sorted({each.seen_from for each in suspicions})
    return UnrecordedSource(list(absent), seen_from, max(each.excess_ns for each in suspicions))


def _suspicions(job: Job, replicas: list[int]) -> Iterator[_Suspicion]:
    steps = [step.calls for step in job.matchings.values() if step.calls.keys() >= set(replicas)]
    kinds = {call.kind for calls in steps for rank in replicas for call in calls[rank] if call.absent}
    if len(replicas) < 2 or not kinds:
        return
    wall_ns = median(step.wall_ns or step.host_ns for rank in replicas for step in job.ranks[rank].counted_steps)
    for kind in sorted(kinds):
        for rank, excess_ns in _held_longer(steps, replicas, kind).items():
            if not lateness.is_steadily_late(excess_ns, wall_ns):
                continue
            undecided_ns: defaultdict[tuple[int, ...], float] = defaultdict(float)
            for call in (call for calls in steps for call in calls[rank] if call.kind is kind and call.absent):
                undecided_ns[call.absent] += call.undecided_ns
            if undecided_ns and lateness.explains(max(undecided_ns.values()), sum(excess_ns)):
                yield _Suspicion(max(undecided_ns, key=undecided_ns.__getitem__), rank, fmean(excess_ns))


def _held_longer(steps: list[_Calls], replicas: list[int], kind: Kind) -> dict[int, list[int]]:
    """For each rank and step, how much longer than is usual it was held in that kind of group."""
    excess_ns: dict[int, list[int]] = {rank: [] for rank in replicas}
    for calls in steps:
        held_ns = {rank: sum(call.blocked_ns for call in calls[rank] if call.kind is kind) for rank in replicas}
        usual_ns = median_low(held_ns.values())
        for rank in replicas:
            excess_ns[rank].append(held_ns[rank] - usual_ns)
    return excess_ns
