"""What changed in each stage of a pipeline, which the mean over all ranks would dilute."""

from __future__ import annotations

from dataclasses import dataclass

from flagprof.analysis.diff import changes
from flagprof.analysis.diff.changes import Part
from flagprof.analysis.diff.metrics import MetricName, Metrics
from flagprof.analysis.diff.overall import overall
from flagprof.analysis.diff.pairing import Pairing
from flagprof.analysis.diff.verdicts import Verdict


@dataclass
class StageChange:
    """One stage on both sides. Its figures are means over its ranks."""

    stage: int
    ranks: list[int]
    verdict: Verdict
    """That of its own work: the count and the compute. Its wall time is the whole job's."""
    metrics: Metrics
    breakdown: list[Part]


def by_stage(pairing: Pairing, metrics_of_stages: dict[int, Metrics]) -> list[StageChange]:
    rows = []
    for stage, metrics in metrics_of_stages.items():
        own_work: Metrics = {name: metric for name, metric in metrics.items() if name is not MetricName.WALL_NS}
        breakdown = changes.breakdown(pairing.only_stage(stage), metrics[MetricName.WALL_NS].delta)
        rows.append(StageChange(stage, pairing.stages[stage], overall(own_work), metrics, breakdown))
    return rows
