"""The figures that a diff judges."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

from flagprof.analysis.between import trainers_gap
from flagprof.analysis.diff.pairing import Pairing, Side
from flagprof.analysis.diff.verdicts import Verdict, judge
from flagprof.analysis.statistics import CONFIDENCE, Estimate, margin
from flagprof.config.selection import compact
from flagprof.enums import StrEnum
from flagprof.errors import FlagprofError
from flagprof.model.step import Step
from flagprof.model.summary import Rank, Unit

_LARGEST_THRESHOLD = 1e18
"""What a threshold of `inf` comes to, as JSON has no infinity."""


class MetricName(StrEnum):
    KERNELS = "kernels"
    KERNEL_NS = "kernel_ns"
    COMPUTE_NS = "compute_ns"
    WALL_NS = "wall_ns"
    BETWEEN_NS = "between_ns"
    OPERATORS = "operators"

    @classmethod
    def count_of(cls, unit: Unit) -> MetricName:
        """The metric that counts this unit."""
        return cls.KERNELS if unit is Unit.KERNELS else cls.OPERATORS

    @property
    def is_count(self) -> bool:
        """The metrics that are not counts are times, in nanoseconds."""
        return self in (MetricName.KERNELS, MetricName.OPERATORS)


_WORK = (MetricName.KERNEL_NS, MetricName.COMPUTE_NS)
"""The two measures of the kernels' time. Only one of them counts in a verdict."""
_Figure = Callable[[Rank, Step], int | None]
_FIGURE_OF_STEP: dict[MetricName, _Figure] = {
    MetricName.KERNELS: lambda _, step: step.kernels,
    MetricName.KERNEL_NS: lambda _, step: step.kernel_ns,
    MetricName.WALL_NS: lambda _, step: step.wall_ns,
    MetricName.OPERATORS: lambda _, step: step.operators,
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


@dataclass
class Measurement:
    job: Metrics
    stages: dict[int, Metrics]
    """By stage, with the count, `compute_ns` and `wall_ns`."""
    work: MetricName
    """The time of kernels that counts: `compute_ns` where any kernel is a collective, and otherwise `kernel_ns`."""

    @property
    def counted(self) -> Metrics:
        """The job's metrics, without the time of kernels that does not count."""
        return {name: each for name, each in self.job.items() if name is self.work or name not in _WORK}

    @property
    def all_metrics(self) -> list[Metrics]:
        return [self.job, *self.stages.values()]


def measure(pairing: Pairing, unit: Unit, thresholds: Thresholds, warnings: list[str]) -> Measurement:
    """Judge each metric. A change that only some stages or ranks show is added to `warnings`."""
    work = MetricName.COMPUTE_NS if pairing.has_collective_kernels else MetricName.KERNEL_NS
    stages = _measure_stages(pairing, unit, thresholds)
    names = [MetricName.KERNELS, *_WORK, MetricName.WALL_NS]
    if unit is Unit.OPERATORS:
        names.append(MetricName.OPERATORS)
    job = {}
    for name in names:
        metric = job[name] = _compare(name, pairing, thresholds, CONFIDENCE)
        found = warnings if name is work or name not in _WORK else []
        of_stages = MetricName.COMPUTE_NS if name is work else name
        is_own_work = of_stages in (MetricName.count_of(unit), MetricName.COMPUTE_NS)
        by_stage = {stage: metrics[of_stages] for stage, metrics in stages.items()} if is_own_work else {}
        if not _add_what_stages_show(name, metric, by_stage, found):
            _add_what_ranks_show(name, metric, pairing, thresholds, found)
    job[MetricName.BETWEEN_NS] = _compare_between(pairing, job[MetricName.WALL_NS])
    return Measurement(job, stages, work)


def _compare_between(pairing: Pairing, wall: Metric) -> Metric:
    """Over the steps that follow another. Its smallest effect is the wall time's."""
    base_runs, new_runs = (_estimate_between_ns(side) for side in pairing.sides)
    if not base_runs or not new_runs or wall.smallest_effect is None:
        return Metric(base=None, new=None, delta=None, verdict=Verdict.INCONCLUSIVE)
    metric = _difference(base_runs, new_runs, CONFIDENCE)
    assert metric.delta is not None
    metric.smallest_effect = wall.smallest_effect
    if metric.interval is None and wall.noise is not None and abs(metric.delta) < wall.smallest_effect:
        # Two steps have one gap, and so no spread. That proves no change, but a step's noise can bound a small one.
        metric.interval = (metric.delta - wall.noise, metric.delta + wall.noise)
    metric.verdict = judge(metric.delta, metric.noise, metric.smallest_effect)
    return metric


def _estimate_between_ns(side: Side) -> list[Estimate]:
    """The mean time between steps, for each run that recorded any."""
    runs = []
    for samples in side.samples:
        by_rank = [
            [sum(trainers_gap(step).values()) for _, step in sample if step.between_ns is not None]
            for sample in samples
        ]
        if ranks := [Estimate.of(times_ns) for times_ns in by_rank if times_ns]:
            runs.append(Estimate.over_ranks(ranks))
    return runs


def _measure_stages(pairing: Pairing, unit: Unit, thresholds: Thresholds) -> dict[int, Metrics]:
    names = (MetricName.count_of(unit), MetricName.COMPUTE_NS, MetricName.WALL_NS)
    stages = {}
    for stage in pairing.stages:
        own = pairing.only_stage(stage)
        confidence = confidence_among(len(pairing.stages))
        stages[stage] = {name: _compare(name, own, thresholds, confidence) for name in names}
    return stages


def confidence_among(tests: int) -> float:
    """The confidence that each of several ranks or stages is judged with, so that together they keep the usual one."""
    return 1 - (1 - CONFIDENCE) / tests


def _add_what_stages_show(name: MetricName, metric: Metric, stages: dict[int, Metric], warnings: list[str]) -> bool:
    """A stage has work of its own, so a change in one counts in full. Returns whether that decided the verdict."""
    changed = _changed([(stage, own.verdict) for stage, own in stages.items()])
    if not changed or metric.verdict is Verdict.REGRESSION or list(changed) == [metric.verdict]:
        return False
    for verdict, numbers in changed.items():
        warnings.append(f"{name}: {verdict} in stage(s) {compact(numbers)}.")
    # Where work has moved between stages, only the wall time can tell whether that helped.
    has_moved = len(changed) > 1 or metric.verdict.is_change
    if not has_moved and any(map(_is_clear_change, stages.values())):
        (metric.verdict,) = changed
    else:
        metric.verdict = Verdict.INCONCLUSIVE
    return True


def _is_clear_change(metric: Metric) -> bool:
    """Whether all of the interval reaches the smallest effect. Each stage is one more chance of a false alarm."""
    if not metric.verdict.is_change or metric.delta is None or metric.noise is None or metric.smallest_effect is None:
        return False
    return judge(abs(metric.delta) - metric.noise, half_width=0, smallest=metric.smallest_effect).is_change


def _add_what_ranks_show(
    name: MetricName, metric: Metric, pairing: Pairing, thresholds: Thresholds, warnings: list[str]
) -> None:
    """The mean over ranks dilutes a change in a few, so each is also compared with itself."""
    if metric.verdict.is_change or len(pairing.ranks) < 2:
        return
    confidence = confidence_among(len(pairing.ranks))
    verdicts = [
        (rank or 0, _compare(name, pairing.only([position]), thresholds, confidence).verdict)
        for position, rank in enumerate(pairing.ranks)
    ]
    changed = _changed(verdicts)
    for verdict, ranks in changed.items():
        warnings.append(f"{name}: {verdict} on rank(s) {compact(ranks)} alone.")
    if name.is_count and len(changed) == 1:
        (metric.verdict,) = changed
    elif changed:
        metric.verdict = Verdict.INCONCLUSIVE


def _changed(verdicts: Collection[tuple[int, Verdict]]) -> dict[Verdict, list[int]]:
    """The ranks or stages that regressed, and those that improved. No list is empty."""
    changed = {
        change: [number for number, verdict in verdicts if verdict is change]
        for change in (Verdict.REGRESSION, Verdict.IMPROVEMENT)
    }
    return {verdict: numbers for verdict, numbers in changed.items() if numbers}


def _compare(name: MetricName, pairing: Pairing, thresholds: Thresholds, confidence: float) -> Metric:
    figure_of = pairing.collectives.compute_ns if name is MetricName.COMPUTE_NS else _FIGURE_OF_STEP[name]
    metric = compare_figure(figure_of, pairing, confidence)
    if metric.base is None or metric.delta is None:
        return metric
    if metric.interval is None and (name.is_count or metric.base == metric.new == 0):
        metric.interval = (metric.delta, metric.delta)  # With one step a side, a count is taken to repeat.
    metric.smallest_effect = thresholds.smallest_effect(name, metric.base)
    metric.verdict = judge(metric.delta, metric.noise, metric.smallest_effect)
    return metric


def compare_figure(figure_of: _Figure, pairing: Pairing, confidence: float) -> Metric:
    """Its means and their interval, which are not yet judged."""
    base_runs = _estimate_runs(figure_of, pairing.base)
    new_runs = _estimate_runs(figure_of, pairing.new)
    if base_runs is None or new_runs is None:
        return Metric(base=None, new=None, delta=None, verdict=Verdict.INCONCLUSIVE)
    return _difference(base_runs, new_runs, confidence)


def _difference(base_runs: list[Estimate], new_runs: list[Estimate], confidence: float) -> Metric:
    base_mean = _mean(base_runs)
    new_mean = _mean(new_runs)
    delta = new_mean - base_mean
    half_width = margin(base_runs, new_runs, confidence)
    metric = Metric(base_mean, new_mean, delta, Verdict.INCONCLUSIVE)
    if half_width is not None:
        metric.interval = (delta - half_width, delta + half_width)
    return metric


def mean_of(figure_of: _Figure, side: Side) -> float | None:
    """The mean for a step, or None where any step lacks the figure."""
    runs = _estimate_runs(figure_of, side)
    return None if runs is None else _mean(runs)


def _mean(runs: list[Estimate]) -> float:
    return math.fsum(run.mean for run in runs) / len(runs)


def _estimate_runs(figure_of: _Figure, side: Side) -> list[Estimate] | None:
    """The metric's mean in each run, or None where any step lacks the figure."""
    runs = []
    for samples in side.samples:
        ranks = []
        for sample in samples:
            figures = [figure_of(rank, step) for rank, step in sample]
            known = [figure for figure in figures if figure is not None]
            if len(known) < len(figures):
                return None
            ranks.append(Estimate.of(known))
        runs.append(Estimate.over_ranks(ranks))
    return runs
