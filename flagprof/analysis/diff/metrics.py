"""The figures that a diff judges."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from flagprof.analysis.between import trainers_gap
from flagprof.analysis.diff.means import ByRun, Figure, Metric, difference, estimate_ranks, over_ranks
from flagprof.analysis.diff.pairing import Pairing, Side
from flagprof.analysis.diff.verdicts import Verdict, judge
from flagprof.analysis.statistics import CONFIDENCE, Estimate
from flagprof.config.selection import abridged
from flagprof.enums import StrEnum
from flagprof.errors import FlagprofError
from flagprof.model.summary import Unit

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
_FIGURE_OF_STEP: dict[MetricName, Figure] = {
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
    comparer = _Comparer(pairing, thresholds)
    stages = _measure_stages(pairing, unit, comparer)
    names = [MetricName.KERNELS, *_WORK, MetricName.WALL_NS]
    if unit is Unit.OPERATORS:
        names.append(MetricName.OPERATORS)
    job = {}
    for name in names:
        metric = job[name] = comparer.compare(name, CONFIDENCE)
        found = warnings if name is work or name not in _WORK else []
        of_stages = MetricName.COMPUTE_NS if name is work else name
        is_own_work = of_stages in (MetricName.count_of(unit), MetricName.COMPUTE_NS)
        by_stage = {stage: metrics[of_stages] for stage, metrics in stages.items()} if is_own_work else {}
        if not _add_what_stages_show(name, metric, by_stage, found):
            _add_what_ranks_show(name, metric, pairing, comparer, found)
    job[MetricName.BETWEEN_NS] = _compare_between(pairing, job[MetricName.WALL_NS])
    return Measurement(job, stages, work)


def _compare_between(pairing: Pairing, wall: Metric) -> Metric:
    """Over the steps that follow another. Its smallest effect is the wall time's."""
    base_runs, new_runs = (_estimate_between_ns(side) for side in pairing.sides)
    if not base_runs or not new_runs or wall.smallest_effect is None:
        return Metric(base=None, new=None, delta=None, verdict=Verdict.INCONCLUSIVE)
    metric = difference(base_runs, new_runs, CONFIDENCE)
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


def _measure_stages(pairing: Pairing, unit: Unit, comparer: _Comparer) -> dict[int, Metrics]:
    names = (MetricName.count_of(unit), MetricName.COMPUTE_NS, MetricName.WALL_NS)
    stages = {}
    for stage in pairing.stages:
        positions = pairing.positions_of_stage(stage)
        confidence = confidence_among(len(pairing.stages))
        stages[stage] = {name: comparer.compare(name, confidence, positions) for name in names}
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
        warnings.append(f"{name}: {verdict} in stage(s) {abridged(numbers)}.")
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
    name: MetricName, metric: Metric, pairing: Pairing, comparer: _Comparer, warnings: list[str]
) -> None:
    """The mean over ranks dilutes a change in a few, so each is also compared with itself."""
    if metric.verdict.is_change or len(pairing.ranks) < 2:
        return
    confidence = confidence_among(len(pairing.ranks))
    verdicts = [
        (rank or 0, comparer.compare(name, confidence, [position]).verdict)
        for position, rank in enumerate(pairing.ranks)
    ]
    changed = _changed(verdicts)
    for verdict, ranks in changed.items():
        warnings.append(f"{name}: {verdict} on rank(s) {abridged(ranks)} alone.")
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


class _Comparer:
    """Judges a metric over all ranks or some. Each rank's steps are gone through only once for it."""

    def __init__(self, pairing: Pairing, thresholds: Thresholds) -> None:
        self._pairing = pairing
        self._thresholds = thresholds
        self._estimates: dict[MetricName, list[ByRun]] = {}

    def compare(self, name: MetricName, confidence: float, positions: Sequence[int] | None = None) -> Metric:
        """`positions` are in `Pairing.ranks`."""
        if name not in self._estimates:
            is_compute = name is MetricName.COMPUTE_NS
            figure_of = self._pairing.collectives.compute_ns if is_compute else _FIGURE_OF_STEP[name]
            self._estimates[name] = [estimate_ranks(figure_of, side) for side in self._pairing.sides]
        base, new = self._estimates[name]
        metric = difference(over_ranks(base, positions), over_ranks(new, positions), confidence)
        if metric.base is None or metric.delta is None:
            return metric
        if metric.interval is None and (name.is_count or metric.base == metric.new == 0):
            metric.interval = (metric.delta, metric.delta)  # With one step a side, a count is taken to repeat.
        metric.smallest_effect = self._thresholds.smallest_effect(name, metric.base)
        metric.verdict = judge(metric.delta, metric.noise, metric.smallest_effect)
        return metric
