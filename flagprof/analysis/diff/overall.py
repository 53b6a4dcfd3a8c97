"""How the verdicts of several metrics add up to one."""

from __future__ import annotations

from dataclasses import replace

from flagprof.analysis.diff.means import Metric
from flagprof.analysis.diff.metrics import Measurement, MetricName, Metrics
from flagprof.analysis.diff.verdicts import Verdict

_UNPROVEN_EFFECTS = 2
"""How many smallest effects an inconclusive time may rise by before it outvotes fewer kernels."""


def verdict_of_job(measurement: Measurement) -> Verdict:
    counted = measurement.counted
    between = counted.pop(MetricName.BETWEEN_NS)
    if verdict := _verdict_with_step(between, counted[MetricName.WALL_NS]):
        counted[MetricName.BETWEEN_NS] = replace(between, verdict=verdict)
    return overall(counted)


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


def _verdict_with_step(between: Metric, wall: Metric) -> Verdict | None:
    """How the time between steps counts in the overall verdict. Time that has only crossed a step's edge is no change.

    None where it does not count: it is unknown, or nothing says that it changed. A short window has few gaps.
    """
    if between.delta is None or wall.delta is None or between.smallest_effect is None:
        return None
    together_ns = between.delta + wall.delta
    smallest_ns = max(between.smallest_effect, 1)
    if between.verdict is Verdict.IMPROVEMENT:
        return Verdict.IMPROVEMENT if together_ns <= -smallest_ns else None
    if not has_grown(between) or together_ns <= -smallest_ns:
        return None
    return between.verdict if together_ns >= smallest_ns else Verdict.INCONCLUSIVE


def has_grown(between: Metric) -> bool:
    """Whether the time between steps rose by the smallest effect, and by more than its noise excuses."""
    if between.delta is None or between.smallest_effect is None:
        return False
    return between.delta >= max(between.smallest_effect, 1) and (
        between.delta > (between.noise or 0) or _seems_slower(between)
    )


def _seems_slower(time: Metric) -> bool:
    """Whether a time is too noisy to be a regression, but rose too much to let the run pass for an improvement."""
    if time.verdict is not Verdict.INCONCLUSIVE or time.delta is None or time.smallest_effect is None:
        return False
    return time.delta > _UNPROVEN_EFFECTS * time.smallest_effect
