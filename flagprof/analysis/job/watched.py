"""Compare the ranks over the steps that were only watched.

Step records show who is held up between steps. Inside a step, the late and the waiting take equally long.
"""

from __future__ import annotations

from statistics import fmean, median_low

from flagprof.analysis.job import lateness
from flagprof.analysis.job.standings import Cause, Comparison, Standing
from flagprof.config.selection import compact
from flagprof.model.summary import Rank, Run


def watched_ranks(run: Run) -> list[Rank]:
    """For each rank, the last attempt that has steps which were only watched."""
    last_of_each = {rank.rank: rank for rank in run.ranks if any(step.only_watched for step in rank.steps)}
    return list(last_of_each.values())


def compare_watched(ranks: list[Rank]) -> Comparison:
    result = Comparison()
    pauses = [_pauses_ns(rank) for rank in ranks]
    numbers = sorted(set.intersection(*map(set, pauses)) - _disturbed_steps(ranks))
    if not numbers:
        return result
    usual_ns = {number: median_low([of_rank[number] for of_rank in pauses]) for number in numbers}
    group = compact(rank.rank or 0 for rank in ranks)
    for rank, own_ns in zip(ranks, pauses, strict=True):
        result.add(_standing(rank, group, own_ns, usual_ns))
    result.conclusive = bool(result.stragglers)
    result.watched = result.ranks
    return result


def _pauses_ns(rank: Rank) -> dict[int, int]:
    """The time on the host before each step, by the step's number, where it was recorded."""
    return {step.step: step.before_ns for step in rank.steps if step.before_ns is not None}


def _disturbed_steps(ranks: list[Rank]) -> set[int]:
    """Starting and stopping the profiler holds a rank up too, before each captured step and before the next."""
    captured = {step.step for rank in ranks for step in rank.steps if not step.only_watched}
    return captured | {number + 1 for number in captured}


def _standing(rank: Rank, group: str, pauses_ns: dict[int, int], usual_pauses_ns: dict[int, int]) -> Standing:
    """A rank's standing over the steps of `usual_pauses_ns`."""
    host_ns = {step.step: step.host_ns for step in rank.steps if step.before_ns is not None}
    wall_ns = fmean([pauses_ns[number] + host_ns[number] for number in usual_pauses_ns])
    late_ns = [pauses_ns[number] - usual_ns for number, usual_ns in usual_pauses_ns.items()]
    return Standing(
        rank=rank.rank or 0,
        host=rank.host,
        group=group,
        steps=len(late_ns),
        late_steps=lateness.count_late_steps(late_ns, wall_ns),
        late_ns=max(fmean(late_ns), 0),
        wall_ns=wall_ns,
        cause=Cause.HOST if lateness.is_steadily_late(late_ns, wall_ns) else None,
    )
