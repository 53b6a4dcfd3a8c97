"""Each stage's compute and bubble, and the stage that the others wait for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from statistics import fmean, median, median_low

import numpy as np

from flagprof.analysis.job import lateness
from flagprof.analysis.job.calls import CallTable
from flagprof.analysis.job.job import Job
from flagprof.analysis.job.shared_steps import Times, whole_on_all
from flagprof.analysis.job.standings import Cause, Stage
from flagprof.model.events import NONE
from flagprof.model.groups import Kind
from flagprof.model.step import Step
from flagprof.model.summary import Unit

_MANY_MORE_KERNELS = 2.0
"""Where the host sets the pace, a stage that launches this many times the others' kernels has more work."""
_MUCH_LONGER_GAP = 3.0
"""A stage whose GPU stands still this many times as long at a stretch is held up on the host."""


@dataclass(slots=True)
class _Figures:
    """One rank in one step."""

    times: Times
    kernels: int
    bubble_ns: int | None
    is_bound: bool

    @property
    def waiting_ns(self) -> int:
        """The bubble, or all the time in collectives where that cannot be told apart. See `Times.held_ns`."""
        return self.times.held_ns if self.bubble_ns is None else self.bubble_ns + self.times.stall_ns


class Stages:
    """The stages of a job, over the steps that all their ranks have."""

    def __init__(self, job: Job) -> None:
        self._ranks: defaultdict[int, list[int]] = defaultdict(list)
        for rank, stage in sorted(job.stages.items()):
            self._ranks[stage].append(rank)
        self._is_on_gpu = all(rank.unit is Unit.KERNELS for rank in job.ranks.values())
        self._steps: list[dict[int, _Figures]] = []
        for number, steps in whole_on_all({rank: job.ranks[rank] for rank in job.stages}).items():
            if figures := _figures(job, number, steps):
                self._steps.append(figures)
        walls_ns = [each.times.wall_ns for step in self._steps for each in step.values()]
        self._wall_ns = median(walls_ns) if walls_ns else 0

    @property
    def can_be_compared(self) -> bool:
        return len(self._ranks) > 1 and len(self._steps) > 1

    def rows(self) -> list[Stage]:
        return [self._row(stage) for stage in sorted(self._ranks)] if self._steps else []

    def with_most_compute(self, stragglers: Collection[int]) -> int | None:
        """The stage whose ranks, stragglers aside, steadily compute longer than those of the others."""
        ranks = {stage: [rank for rank in own if rank not in stragglers] for stage, own in self._ranks.items()}
        ranks = {stage: own for stage, own in ranks.items() if own}
        return self._steadily_ahead(ranks, lambda each: each.times.compute_ns)

    def waited_for(self) -> int | None:
        """The stage that steadily waits less than the others do."""
        return self._steadily_ahead(self._ranks, lambda each: -each.waiting_ns)

    def late_ns(self, stage: int) -> list[float]:
        """In each step, how much less it waits than the other stages do."""
        return self._excess(self._ranks, lambda each: -each.waiting_ns)[stage]

    def holdup_of(self, stage: int) -> Cause | None:
        """What holds up a stage that the others wait for, where that is not its work."""
        input_ns = fmean(self._excess(self._ranks, lambda each: each.times.input_ns or 0)[stage])
        if lateness.explains(input_ns, fmean(self.late_ns(stage))):
            return Cause.INPUT
        gaps_ns = self._usual_by_stage(lambda each: each.times.gap_ns or 0)
        own_gap_ns = gaps_ns.pop(stage)
        idle_ns = fmean(self._excess(self._ranks, lambda each: each.times.idle_ns)[stage])
        if own_gap_ns > _MUCH_LONGER_GAP * max(gaps_ns.values()) and lateness.is_late(idle_ns, self._wall_ns):
            return Cause.HOST
        return None

    def has_more_work(self, stage: int) -> bool:
        """For a stage that the others wait for. With no GPU, the time that it takes is all there is to go by."""
        kernels = self._usual_by_stage(lambda each: each.kernels)
        own = kernels.pop(stage)
        return not self._is_on_gpu or own >= _MANY_MORE_KERNELS * median(kernels.values())

    def _row(self, stage: int) -> Stage:
        ranks = self._ranks[stage]
        figures = [step[rank] for step in self._steps for rank in ranks]
        bubbles_ns = [each.bubble_ns for each in figures if each.bubble_ns is not None]
        row = Stage(
            stage=stage,
            ranks=ranks,
            compute_ns=median(fmean(step[rank].times.compute_ns for step in self._steps) for rank in ranks),
            wall_ns=fmean(each.times.wall_ns for each in figures),
            kernels=fmean(each.kernels for each in figures),
        )
        if len(bubbles_ns) == len(figures):
            row.bubble_ns = fmean(bubbles_ns)
            row.bubble_share = row.bubble_ns / row.wall_ns
            row.bubble_is_bound = any(each.is_bound for each in figures)
        return row

    def _usual_by_stage(self, figure: Callable[[_Figures], float]) -> dict[int, float]:
        return {
            stage: median(figure(step[rank]) for step in self._steps for rank in ranks)
            for stage, ranks in self._ranks.items()
        }

    def _steadily_ahead(self, ranks: dict[int, list[int]], figure: Callable[[_Figures], float]) -> int | None:
        if len(ranks) < 2 or not self._steps:
            return None
        excess = self._excess(ranks, figure)
        stage = max(excess, key=lambda stage: fmean(excess[stage]))
        return stage if lateness.is_steadily_late(excess[stage], self._wall_ns) else None

    def _excess(self, ranks: dict[int, list[int]], figure: Callable[[_Figures], float]) -> dict[int, list[float]]:
        """By stage and step: by how much the figure of most of its ranks exceeds that of the usual other stage."""
        excess: dict[int, list[float]] = {stage: [] for stage in ranks}
        for step in self._steps:
            by_stage = {stage: median_low([figure(step[rank]) for rank in own]) for stage, own in ranks.items()}
            for stage, own in by_stage.items():
                excess[stage].append(own - median([value for other, value in by_stage.items() if other != stage]))
        return excess


def _figures(job: Job, number: int, steps: dict[int, Step]) -> dict[int, _Figures] | None:
    """By rank. None unless all of them have their times."""
    bubbles = _bubbles(job.matchings[number].table, job.stages) if number in job.matchings else {}
    figures = {}
    for rank, step in steps.items():
        times = Times.of(step, in_pipeline=True)
        if times is None:
            return None
        bubble_ns, is_bound = bubbles.get(rank, (None, False))
        figures[rank] = _Figures(times, step.kernels or 0, bubble_ns, is_bound)
    return figures


def _bubbles(calls: CallTable, stages: dict[int, int]) -> dict[int, tuple[int, bool]]:
    """For each rank that has a matched message: its bubble, and whether that is only an upper bound.

    It is one where the other end of a message is not known, since such a message counts whole.
    """
    stage = np.array([stages.get(rank, NONE) for rank in calls.ranks])[calls.row]
    awaited_stage = np.where(calls.awaited == NONE, NONE, stage[calls.awaited])
    is_message = calls.is_of(Kind.PIPELINE)
    wait_ns = calls.blocked_wait_ns()
    undecided_ns = calls.undecided_ns(wait_ns) * is_message
    is_for_another_stage = is_message | ((awaited_stage != NONE) & (awaited_stage != stage))
    bubbles_ns = calls.sums_by_rank(wait_ns * is_for_another_stage + undecided_ns)
    undecided = calls.sums_by_rank(undecided_ns != 0)
    messages = calls.sums_by_rank(is_message & calls.is_matched)
    return {rank: (bubbles_ns[rank], undecided[rank] > 0) for rank, count in messages.items() if count}
