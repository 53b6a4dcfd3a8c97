"""Compare the ranks over the steps that were only watched.

Step records show who is held up between steps. Inside a step, the late and the waiting take equally long.
"""

from __future__ import annotations

from statistics import fmean, median_low
from typing import NamedTuple

from flagprof.analysis.job import lateness
from flagprof.analysis.job.standings import Cause, Comparison, Standing
from flagprof.config.selection import compact
from flagprof.model.summary import Rank, Run


class _HostTimes(NamedTuple):
    """One rank's times on the host, in the order of the compared steps."""

    pause_ns: list[int]
    """From the end of the step before."""
    step_ns: list[int]


def watched_ranks(run: Run) -> list[Rank]:
    """For each rank, the last attempt that has steps which were only watched."""
    last_of_each = {rank.rank: rank for rank in run.ranks if any(step.only_watched for step in rank.steps)}
    return list(last_of_each.values())


def compare_watched(ranks: list[Rank]) -> Comparison:
    result = Comparison()
    numbers = _comparable_steps(ranks)
    if not numbers:
        return result
    times = [_host_times(rank, numbers) for rank in ranks]
    pauses_by_step = zip(*(of_rank.pause_ns for of_rank in times), strict=True)
    usual_pause_ns = [median_low(pauses) for pauses in pauses_by_step]
    group = compact(rank.rank or 0 for rank in ranks)
    for rank, own_times in zip(ranks, times, strict=True):
        result.add(_standing(rank, group, own_times, usual_pause_ns))
    result.conclusive = bool(result.stragglers)
    result.watched = result.ranks
    return result


def _comparable_steps(ranks: list[Rank]) -> list[int]:
    """The steps before which every rank's pause is known, and was not the profiler's doing."""
    timed = [{step.step for step in rank.steps if step.before_ns is not None} for rank in ranks]
    # Starting and stopping the profiler holds a rank up between steps too.
    captured = {step.step for rank in ranks for step in rank.steps if not step.only_watched}
    after_captured = {number + 1 for number in captured}
    return sorted(set.intersection(*timed) - captured - after_captured)


def _host_times(rank: Rank, numbers: list[int]) -> _HostTimes:
    pause_ns = {}
    step_ns = {}
    for step in rank.steps:
        if step.before_ns is not None:
            pause_ns[step.step] = step.before_ns
            step_ns[step.step] = step.host_ns
    return _HostTimes([pause_ns[number] for number in numbers], [step_ns[number] for number in numbers])


def _standing(rank: Rank, group: str, times: _HostTimes, usual_pause_ns: list[int]) -> Standing:
    late_ns = [own - usual for own, usual in zip(times.pause_ns, usual_pause_ns, strict=True)]
    wall_ns = fmean([pause + step for pause, step in zip(times.pause_ns, times.step_ns, strict=True)])
    return Standing(
        rank=rank.rank or 0,
        host=rank.host,
        group=group,
        steps=len(late_ns),
        late_steps=sum(lateness.is_late(in_step_ns, wall_ns) for in_step_ns in late_ns),
        late_ns=max(fmean(late_ns), 0),
        wall_ns=wall_ns,
        cause=Cause.HOST if lateness.is_steadily_late(late_ns, wall_ns) else None,
    )
