"""Divide each rank's step into the time in which it was held up by collectives, and its own.

Ranks that meet in collectives finish a step together. So where one takes more time of its own, the others wait that
much longer. Each rank is only ever set against itself on the other side, so it needs no replica, and no clocks need
agree. A baseline keeps all that this takes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from flagprof.analysis.diff.pairing import Pairing, RankStep, Side
from flagprof.analysis.statistics import Estimate
from flagprof.model.categories import COMMUNICATION
from flagprof.model.summary import Unit
from flagprof.model.verdicts import Level


@dataclass(frozen=True, slots=True)
class Spent:
    """One rank in one step."""

    held_ns: int
    """Waiting and transfer together."""
    own_ns: int
    """The rest of the longest step that any rank had. It holds what made this rank begin the step late."""
    compute_ns: int
    input_ns: int | None
    calls: int
    """Its kernels, or its operators where there is no GPU."""


_JobStep = dict[int, Spent]
"""By rank."""


@dataclass
class OwnTimes:
    """One side, over the steps that all its ranks have with no sign of loss."""

    runs: list[list[_JobStep]]

    @classmethod
    def of_sides(cls, pairing: Pairing) -> tuple[OwnTimes, OwnTimes] | None:
        """None where a run has no such step, or has no collectives."""
        has_blocked_time = all(step.blocked_ns is not None for side in pairing.sides for _, step in side.steps)
        held_ns = _blocked_ns if has_blocked_time else _exposed_ns
        base, new = (cls(_runs_of(side, pairing.ranks, held_ns)) for side in pairing.sides)
        return (base, new) if all(base.runs) and all(new.runs) else None

    def mean(self, rank: int, figure: Callable[[Spent], float]) -> float:
        return fmean(fmean(figure(step[rank]) for step in run) for run in self.runs)

    @cached_property
    def records_input(self) -> bool:
        return all(spent.input_ns is not None for run in self.runs for step in run for spent in step.values())

    def leads_over(self, others: Collection[int]) -> dict[int, list[Estimate]]:
        """For each rank and run, how much less it is held up than the others. Noise that all share drops out."""
        leads: defaultdict[int, list[Estimate]] = defaultdict(list)
        for run in self.runs:
            usual_ns = [fmean(step[other].held_ns for other in others) for step in run]
            for rank in run[0]:
                lead_ns = [of_others - step[rank].held_ns for of_others, step in zip(usual_ns, run, strict=True)]
                leads[rank].append(Estimate.of(lead_ns))
        return leads


def _blocked_ns(each: RankStep) -> int | None:
    return each.step.blocked_ns


def _exposed_ns(each: RankStep) -> int | None:
    """The nearest figure that an old baseline has. With no GPU, the breakdown misses waits outside of operators."""
    if each.rank.unit is Unit.OPERATORS:
        return each.step.collective_ns
    return each.step.parts.get(COMMUNICATION, 0)


def _runs_of(side: Side, ranks: list[int | None], held_ns: Callable[[RankStep], int | None]) -> list[list[_JobStep]]:
    runs = []
    for samples in side.samples:
        by_number: defaultdict[int, dict[int, RankStep]] = defaultdict(dict)
        for rank, sample in zip(ranks, samples, strict=True):
            for each in sample:
                if rank is not None and _is_whole(each) and held_ns(each) is not None:
                    by_number[each.step.step][rank] = each
        steps = [_job_step(by_rank, held_ns) for by_rank in by_number.values() if len(by_rank) == len(ranks)]
        runs.append(steps if _all_communicate(samples) else [])
    return runs


def _is_whole(each: RankStep) -> bool:
    """A rank that lost a collective's kernel would seem to have been late for it."""
    return each.step.wall_ns is not None and all(caveat.level < Level.SUSPECT for caveat in each.step.caveats)


def _all_communicate(samples: list[list[RankStep]]) -> bool:
    return all(
        any(step.collective_ns or step.blocked_ns or COMMUNICATION in step.parts for _, step in sample)
        for sample in samples
    )


def _job_step(by_rank: dict[int, RankStep], held_ns: Callable[[RankStep], int | None]) -> _JobStep:
    longest_ns = max(step.wall_ns or 0 for _, step in by_rank.values())
    spent = {}
    for rank, each in by_rank.items():
        step = each.step
        held = held_ns(each) or 0
        spent[rank] = Spent(held, longest_ns - held, step.compute_ns, step.input_ns, sum(step.usage.calls))
    return spent
