"""A figure's mean for a step on both sides, with the interval of their difference."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from flagprof.analysis.diff.pairing import Pairing, Side
from flagprof.analysis.diff.verdicts import Verdict
from flagprof.analysis.statistics import Estimate, margin
from flagprof.model.step import Step
from flagprof.model.summary import Rank

Figure = Callable[[Rank, Step], int | None]
ByRun = list[list[Estimate | None]]
"""A figure's mean for each run and rank. None where any step lacks the figure."""


@dataclass
class Metric:
    """One figure's mean for a step on both sides. The figures are None where some step lacks it."""

    base: float | None
    new: float | None
    delta: float | None
    verdict: Verdict
    interval: tuple[float, float] | None = None
    """The 95% interval of `delta`, where the spread is known."""
    smallest_effect: float | None = None

    @property
    def noise(self) -> float | None:
        """Half the width of the interval."""
        if self.interval is None:
            return None
        low, high = self.interval
        return (high - low) / 2


def compare_figure(figure_of: Figure, pairing: Pairing, confidence: float) -> Metric:
    """Its means and their interval, which are not yet judged."""
    base_runs, new_runs = (over_ranks(estimate_ranks(figure_of, side)) for side in pairing.sides)
    return difference(base_runs, new_runs, confidence)


def difference(base_runs: list[Estimate] | None, new_runs: list[Estimate] | None, confidence: float) -> Metric:
    if base_runs is None or new_runs is None:
        return Metric(base=None, new=None, delta=None, verdict=Verdict.INCONCLUSIVE)
    base_mean = _mean(base_runs)
    new_mean = _mean(new_runs)
    delta = new_mean - base_mean
    half_width = margin(base_runs, new_runs, confidence)
    metric = Metric(base_mean, new_mean, delta, Verdict.INCONCLUSIVE)
    if half_width is not None:
        metric.interval = (delta - half_width, delta + half_width)
    return metric


def mean_of(figure_of: Figure, side: Side) -> float | None:
    """The mean for a step, or None where any step lacks the figure."""
    runs = over_ranks(estimate_ranks(figure_of, side))
    return None if runs is None else _mean(runs)


def _mean(runs: list[Estimate]) -> float:
    return math.fsum(run.mean for run in runs) / len(runs)


def estimate_ranks(figure_of: Figure, side: Side) -> ByRun:
    return [[_estimate([figure_of(rank, step) for rank, step in sample]) for sample in run] for run in side.samples]


def _estimate(figures: list[int | None]) -> Estimate | None:
    known = [figure for figure in figures if figure is not None]
    return Estimate.of(known) if len(known) == len(figures) else None


def over_ranks(by_run: ByRun, positions: Sequence[int] | None = None) -> list[Estimate] | None:
    """The mean in each run, over the ranks at these positions or else all. None where any step lacks the figure."""
    runs = []
    for of_ranks in by_run:
        chosen = of_ranks if positions is None else [of_ranks[position] for position in positions]
        known = [each for each in chosen if each is not None]
        if len(known) < len(chosen):
            return None
        runs.append(Estimate.over_ranks(known))
    return runs
