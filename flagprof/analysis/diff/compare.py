"""What changed between two sets of runs, and whether that is beyond the noise."""

from __future__ import annotations

from dataclasses import dataclass

from flagprof.analysis.diff import changes, context, doubts
from flagprof.analysis.diff.changes import Change, Part
from flagprof.analysis.diff.context import Difference, Fact
from flagprof.analysis.diff.metrics import MetricName, Metrics, Thresholds, measure, overall
from flagprof.analysis.diff.pairing import Pairing, pair
from flagprof.analysis.diff.verdicts import SideName, Verdict
from flagprof.model.summary import Run, Unit
from flagprof.model.verdicts import Completeness

__all__ = ["Diff", "Thresholds", "diff"]


@dataclass
class Diff:
    """The answer of `flagprof diff`. Its fields, in this order, are the command's JSON."""

    verdict: Verdict
    metrics: Metrics
    unit: Unit
    by_step: bool
    """False where whole recordings were compared."""
    ranks: list[int | None]
    """The ranks that both sides have."""
    runs: dict[SideName, int]
    steps: dict[SideName, int]
    completeness: dict[SideName, Completeness]
    breakdown: list[Part]
    phases: list[Change]
    operators: list[Change]
    """The kernels, summed by the operator that launched them."""
    changes: list[Change]
    """The kernels by name, or the operators where there is no GPU."""
    same_vendor: bool
    differences: list[Difference]
    """The settings, versions and arguments that differ."""
    warnings: list[str]
    notes: list[str]

    @property
    def lossy_sides(self) -> list[SideName]:
        return [side for side, completeness in self.completeness.items() if completeness is Completeness.LOSSY]


@dataclass
class _Judgement:
    verdict: Verdict
    metrics: Metrics
    completeness: dict[SideName, Completeness]
    warnings: list[str]


def diff(base: list[Run], new: list[Run], thresholds: Thresholds) -> Diff:
    """Compare two sides, each of which is one run or several repeats."""
    pairing = pair(base, new)
    base_rank = pairing.base.first_rank
    new_rank = pairing.new.first_rank
    differences = context.differences(base_rank, new_rank)
    unit = Unit.KERNELS if Unit.KERNELS in (base_rank.unit, new_rank.unit) else Unit.OPERATORS
    judgement = _judge(pairing, unit, differences, thresholds)
    warnings = pairing.warnings + context.comparability(differences) + judgement.warnings

    phases: list[Change] = []
    by_name: list[Change] = []
    if not doubts.only_one_used_a_gpu(pairing):
        phases = changes.of_phases(pairing)
        by_name = changes.of_usage(pairing, same_profiler=base_rank.format == new_rank.format)
    return Diff(
        verdict=judgement.verdict,
        metrics=judgement.metrics,
        unit=unit,
        by_step=pairing.by_step,
        ranks=pairing.ranks,
        runs={side.name: len(side.runs) for side in pairing.sides},
        steps={side.name: side.step_count for side in pairing.sides},
        completeness=judgement.completeness,
        breakdown=changes.breakdown(pairing, judgement.metrics[MetricName.WALL_NS].delta),
        phases=phases,
        operators=changes.of_operators(pairing),
        changes=by_name,
        same_vendor=context.same_vendor(base_rank, new_rank),
        differences=differences,
        warnings=list(dict.fromkeys(warnings)),
        notes=_notes(pairing, judgement.metrics, thresholds),
    )


def _judge(pairing: Pairing, unit: Unit, differences: list[Difference], thresholds: Thresholds) -> _Judgement:
    """Measure the metrics, take back the verdicts that are in doubt, and add up the rest."""
    warnings: list[str] = []
    metrics = measure(pairing, unit, thresholds, warnings)
    can_tell = True

    other_markers = any(difference.name == Fact.STEP_MARKER for difference in differences)
    other_source = pairing.base.first_rank.step_source != pairing.new.first_rank.step_source
    count = metrics[MetricName.count_of(unit)]
    doubts.doubt_count(count, pairing.by_step, marked_differently=other_markers or other_source)

    if doubts.only_one_used_a_gpu(pairing):
        warnings.append("The runs may not be comparable: only one of them has GPU activity.")
        can_tell = False

    completeness = {}
    for side in pairing.sides:
        caveats = doubts.caveats_of(side)
        completeness[side.name] = Completeness.of(caveats)
        warnings += doubts.doubt_incomplete_side(side.name, caveats, metrics)
    if Completeness.LOSSY in completeness.values():
        can_tell = False

    other_pattern = doubts.other_step_pattern(pairing)
    if other_markers and other_pattern:
        warnings += other_pattern
        can_tell = False

    warnings += doubts.moved_work(pairing, metrics[MetricName.KERNEL_NS])
    if not can_tell:
        for metric in metrics.values():
            metric.verdict = Verdict.INCONCLUSIVE
    verdict = overall(metrics)

    slower_between = doubts.slower_between_steps(pairing, metrics[MetricName.WALL_NS])
    warnings += slower_between
    if slower_between and verdict is not Verdict.REGRESSION:
        verdict = Verdict.INCONCLUSIVE
    return _Judgement(verdict, metrics, completeness, warnings)


def _notes(pairing: Pairing, metrics: Metrics, thresholds: Thresholds) -> list[str]:
    notes = []
    if pairing.by_step and metrics[MetricName.WALL_NS].interval is None:
        notes.append("One step has no spread, so the times get no verdict. Capture at least two steps.")
    if len(pairing.base.runs) == len(pairing.new.runs) == 1:
        notes.append(
            "With one run a side, run-to-run noise is unmeasured. Changes count from "
            f"{thresholds.kernel_percent:g}% of kernel time and {thresholds.wall_percent:g}% of wall time."
        )
    return notes
