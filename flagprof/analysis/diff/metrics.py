"""The figures that a diff judges, and how their verdicts add up to one."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from flagprof.analysis.diff.pairing import Pairing, Side
from flagprof.analysis.diff.verdicts import Verdict, judge
from flagprof.analysis.statistics import CONFIDENCE, Estimate, margin
from flagprof.config.selection import compact
from flagprof.enums import StrEnum
from flagprof.errors import FlagprofError
from flagprof.model.summary import Step, Unit

_LARGEST_THRESHOLD = 1e18
"""What a threshold of `inf` comes to, as JSON has no infinity."""
_FALSE_ALARM_RATE = 0.05
"""The ranks share this between them when each is judged alone."""
_UNPROVEN_EFFECTS = 2
"""How many smallest effects an inconclusive time may rise by before it outvotes fewer kernels."""


class MetricName(StrEnum):
    KERNELS = "kernels"
    KERNEL_NS = "kernel_ns"
    WALL_NS = "wall_ns"
    OPERATORS = "operators"

    @classmethod
    def count_of(cls, unit: Unit) -> MetricName:
        """The metric that counts this unit."""
        return cls.KERNELS if unit is Unit.KERNELS else cls.OPERATORS

    @property
    def is_count(self) -> bool:
        """The metrics that are not counts are times, in nanoseconds."""
        return self in (MetricName.KERNELS, MetricName.OPERATORS)


_FIGURE_OF_STEP: dict[MetricName, Callable[[Step], int | None]] = {
    MetricName.KERNELS: lambda step: step.kernels,
    MetricName.KERNEL_NS: lambda step: step.kernel_ns,
    MetricName.WALL_NS: lambda step: step.wall_ns,
    MetricName.OPERATORS: lambda step: step.operators,
}


@dataclass(frozen=True)
class Thresholds:
    """The smallest changes that count."""

    count: float = 1
    kernel_percent: float = 1
    wall_percent: float = 5

    def __post_init__(self) -> None:
        if any(map(math.isnan, (self.count, self.kernel_percent, self.wall_percent))):
            raise FlagprofError("A threshold is not a number. Give one, or inf to leave its metric out.")

    def smallest_effect(self, name: MetricName, base_mean: float) -> float:
        """The smallest change that counts, in the metric's own unit."""
        if name.is_count:
            effect = self.count
        elif name is MetricName.WALL_NS:
            effect = base_mean * self.wall_percent / 100
        else:
            effect = base_mean * self.kernel_percent / 100
        return min(_LARGEST_THRESHOLD, effect)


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


Metrics = dict[MetricName, Metric]


def measure(pairing: Pairing, unit: Unit, thresholds: Thresholds, warnings: list[str]) -> Metrics:
    """Judge each metric. A change that only some ranks show is added to `warnings`."""
    names = [MetricName.KERNELS, MetricName.KERNEL_NS, MetricName.WALL_NS]
    if unit is Unit.OPERATORS:
        names.append(MetricName.OPERATORS)
    return {name: _measure_one(name, pairing, thresholds, warnings) for name in names}


def overall(metrics: Metrics) -> Verdict:
    """The first that any metric has of regression, improvement and inconclusive, unless the times outvote it."""
    times = [metric for name, metric in metrics.items() if not name.is_count]
    of_times = {metric.verdict for metric in times}
    of_counts = {metric.verdict for name, metric in metrics.items() if name.is_count}
    is_slower = Verdict.REGRESSION in of_times
    is_faster = Verdict.IMPROVEMENT in of_times
    # A count is outvoted where the times move the other way.
    if is_faster and not is_slower:
        of_counts.discard(Verdict.REGRESSION)
    if not is_faster and (is_slower or any(map(_seems_slower, times))):
        of_counts.discard(Verdict.IMPROVEMENT)
    for verdict in (Verdict.REGRESSION, Verdict.IMPROVEMENT, Verdict.INCONCLUSIVE):
        if verdict in of_times or verdict in of_counts:
            return verdict
    return Verdict.NO_CHANGE


def _seems_slower(time: Metric) -> bool:
    """Whether a time is too noisy to be a regression, but rose too much to let the run pass for an improvement."""
    if time.verdict is not Verdict.INCONCLUSIVE or time.delta is None or time.smallest_effect is None:
        return False
    return time.delta > _UNPROVEN_EFFECTS * time.smallest_effect


def _measure_one(name: MetricName, pairing: Pairing, thresholds: Thresholds, warnings: list[str]) -> Metric:
    metric = _compare(name, pairing.base, pairing.new, thresholds, CONFIDENCE)
    if metric.verdict.is_change or len(pairing.ranks) < 2:
        return metric
    # The mean over ranks dilutes a change in one pipeline stage, so look at each pair of ranks too.
    changed = _ranks_that_changed(name, pairing, thresholds)
    for verdict, ranks in changed.items():
        warnings.append(f"{name}: {verdict} on rank(s) {compact(ranks)} alone.")
    if name.is_count and len(changed) == 1:
        (metric.verdict,) = changed
    elif changed:
        metric.verdict = Verdict.INCONCLUSIVE
    return metric


def _ranks_that_changed(name: MetricName, pairing: Pairing, thresholds: Thresholds) -> dict[Verdict, list[int]]:
    """The ranks that regressed and those that improved, each compared with itself. No list is empty."""
    confidence = 1 - _FALSE_ALARM_RATE / len(pairing.ranks)
    changed: dict[Verdict, list[int]] = {Verdict.REGRESSION: [], Verdict.IMPROVEMENT: []}
    for position, rank in enumerate(pairing.ranks):
        base = pairing.base.only_rank(position)
        new = pairing.new.only_rank(position)
        verdict = _compare(name, base, new, thresholds, confidence).verdict
        if verdict in changed:
            changed[verdict].append(rank or 0)
    return {verdict: ranks for verdict, ranks in changed.items() if ranks}


def _compare(name: MetricName, base: Side, new: Side, thresholds: Thresholds, confidence: float) -> Metric:
    base_runs = _estimate_runs(name, base)
    new_runs = _estimate_runs(name, new)
    if base_runs is None or new_runs is None:
        return Metric(base=None, new=None, delta=None, verdict=Verdict.INCONCLUSIVE)
    base_mean = math.fsum(run.mean for run in base_runs) / len(base_runs)
    new_mean = math.fsum(run.mean for run in new_runs) / len(new_runs)
    delta = new_mean - base_mean
    half_width = margin(base_runs, new_runs, confidence)
    if half_width is None and (name.is_count or base_mean == new_mean == 0):
        half_width = 0.0  # With one step a side, a count is taken to repeat.
    smallest = thresholds.smallest_effect(name, base_mean)
    metric = Metric(base_mean, new_mean, delta, judge(delta, half_width, smallest), smallest_effect=smallest)
    if half_width is not None:
        metric.interval = (delta - half_width, delta + half_width)
    return metric


def _estimate_runs(name: MetricName, side: Side) -> list[Estimate] | None:
    """The metric's mean in each run, or None where any step lacks the figure."""
    figure_of = _FIGURE_OF_STEP[name]
    runs = []
    for samples in side.samples:
        ranks = []
        for sample in samples:
            figures = [figure_of(step) for _, step in sample]
            known = [figure for figure in figures if figure is not None]
            if len(known) < len(figures):
                return None
            ranks.append(Estimate.of(known))
        runs.append(Estimate.over_ranks(ranks))
    return runs
