"""What changed between two sets of runs, and whether that is beyond the noise."""

from __future__ import annotations

from dataclasses import dataclass

from flagprof.analysis.diff import between, cause, changes, communication, context, doubts, stages
from flagprof.analysis.diff.between import GapChange
from flagprof.analysis.diff.cause import Holdup
from flagprof.analysis.diff.changes import Change, Part
from flagprof.analysis.diff.communication import Communication, KindChange
from flagprof.analysis.diff.context import Difference, Fact
from flagprof.analysis.diff.means import Metric
from flagprof.analysis.diff.metrics import Measurement, MetricName, Metrics, Thresholds, measure
from flagprof.analysis.diff.modules import ModuleChange, by_module
from flagprof.analysis.diff.overall import verdict_of_job
from flagprof.analysis.diff.pairing import Pairing, pair
from flagprof.analysis.diff.stages import StageChange
from flagprof.analysis.diff.verdicts import SideName, Verdict
from flagprof.analysis.job.layout import world_size_of
from flagprof.model.categories import COMMUNICATION, Rules
from flagprof.model.summary import Run, Unit
from flagprof.model.verdicts import Completeness

__all__ = ["Diff", "Thresholds", "diff"]

_MOST = 0.5
"""More than this share of a change is most of it."""


@dataclass
class Diff:
    """The answer of `flagprof diff`. Its fields, in this order, are the command's JSON."""

    verdict: Verdict
    cause: Holdup | None
    """None unless some ranks made the others wait."""
    metrics: Metrics
    work_metric: MetricName
    """Which of `kernel_ns` and `compute_ns` counts in the verdict."""
    unit: Unit
    by_step: bool
    """False where whole recordings were compared."""
    ranks: list[int | None]
    """The ranks that both sides have."""
    runs: dict[SideName, int]
    steps: dict[SideName, int]
    completeness: dict[SideName, Completeness]
    breakdown: list[Part]
    between: list[GapChange]
    """The time between steps, by what it went into."""
    stages: list[StageChange]
    """Empty unless the compared ranks are of several stages."""
    communication: list[KindChange]
    modules: list[ModuleChange] | None
    """None unless both sides have modules."""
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
    measurement: Measurement
    can_tell: bool
    completeness: dict[SideName, Completeness]
    warnings: list[str]


def diff(base: list[Run], new: list[Run], thresholds: Thresholds, categories: Rules = ()) -> Diff:
    """Compare two sides, each of which is one run or several repeats."""
    pairing = pair(base, new, categories)
    base_rank = pairing.base.first_rank
    new_rank = pairing.new.first_rank
    differences = context.differences(base_rank, new_rank)
    unit = Unit.KERNELS if Unit.KERNELS in (base_rank.unit, new_rank.unit) else Unit.OPERATORS
    judgement = _judge(pairing, unit, differences, thresholds)
    metrics = judgement.measurement.job
    by_kind = communication.by_kind(pairing)
    warnings = pairing.warnings + context.comparability(differences) + judgement.warnings + by_kind.warnings
    holdup = _find_cause(pairing, judgement, by_kind, warnings)
    breakdown = changes.breakdown(pairing, metrics[MetricName.WALL_NS].delta)
    notes = _notes(pairing, judgement.measurement, thresholds) + by_kind.notes
    if holdup is None and judgement.can_tell and judgement.verdict is not Verdict.NO_CHANGE:
        notes += _unexplained_communication(pairing, metrics[MetricName.WALL_NS], breakdown, by_kind)

    phases: list[Change] = []
    by_name: list[Change] = []
    modules = None
    if not doubts.only_one_used_a_gpu(pairing):
        modules = by_module(pairing, unit, thresholds, judgement.can_tell, notes)
        phases = changes.of_phases(pairing)
        by_name = changes.of_usage(pairing, same_profiler=base_rank.format == new_rank.format)
    return Diff(
        verdict=judgement.verdict,
        cause=holdup,
        metrics=metrics,
        work_metric=judgement.measurement.work,
        unit=unit,
        by_step=pairing.by_step,
        ranks=pairing.ranks,
        runs={side.name: len(side.runs) for side in pairing.sides},
        steps={side.name: side.step_count for side in pairing.sides},
        completeness=judgement.completeness,
        breakdown=breakdown,
        between=between.by_name(pairing),
        stages=stages.by_stage(pairing, judgement.measurement.stages),
        communication=by_kind.kinds,
        modules=modules,
        phases=phases,
        operators=changes.of_operators(pairing),
        changes=by_name,
        same_vendor=context.same_vendor(base_rank, new_rank),
        differences=differences,
        warnings=list(dict.fromkeys(warnings)),
        notes=notes,
    )


def _judge(pairing: Pairing, unit: Unit, differences: list[Difference], thresholds: Thresholds) -> _Judgement:
    """Measure the metrics, take back the verdicts that are in doubt, and add up the rest."""
    warnings: list[str] = []
    measurement = measure(pairing, unit, thresholds, warnings)
    metrics = measurement.job
    every_metric = [metric for each in measurement.all_metrics for metric in each.values()]
    can_tell = True

    other_markers = any(difference.name == Fact.STEP_MARKER for difference in differences)
    other_source = pairing.base.first_rank.step_source != pairing.new.first_rank.step_source
    for each in measurement.all_metrics:
        count = each[MetricName.count_of(unit)]
        doubts.doubt_count(count, pairing.by_step, marked_differently=other_markers or other_source)

    if doubts.only_one_used_a_gpu(pairing):
        warnings.append("The runs may not be comparable: only one of them has GPU activity.")
        can_tell = False

    completeness = {}
    for side in pairing.sides:
        caveats = doubts.caveats_of(side)
        completeness[side.name] = Completeness.of(caveats)
        warnings += doubts.doubt_incomplete_side(side.name, caveats, every_metric)
    if Completeness.LOSSY in completeness.values():
        can_tell = False

    other_pattern = doubts.other_step_pattern(pairing)
    if other_markers and other_pattern:
        warnings += other_pattern
        can_tell = False

    warnings += doubts.moved_work(pairing, metrics[measurement.work])
    if not can_tell:
        for metric in every_metric:
            metric.verdict = Verdict.INCONCLUSIVE
    warnings += doubts.slower_between_steps(metrics[MetricName.BETWEEN_NS]) + between.outside_the_window(pairing)
    return _Judgement(verdict_of_job(measurement), measurement, can_tell, completeness, warnings)


def _find_cause(pairing: Pairing, judgement: _Judgement, by_kind: Communication, warnings: list[str]) -> Holdup | None:
    """A cause is that of a change in the step's time, so it is not sought where the verdict says otherwise."""
    wall = judgement.measurement.job[MetricName.WALL_NS]
    if not judgement.can_tell or by_kind.has_strangers or wall.delta is None:
        return None
    direction = Verdict.REGRESSION if wall.delta > 0 else Verdict.IMPROVEMENT
    is_large = wall.smallest_effect is not None and abs(wall.delta) >= wall.smallest_effect
    may_have_changed = is_large and judgement.verdict is Verdict.INCONCLUSIVE
    if direction not in (wall.verdict, judgement.verdict) and not may_have_changed:
        return None
    return cause.find(pairing, wall, by_kind.transfer_delta_ns, warnings)


def _unexplained_communication(pairing: Pairing, wall: Metric, parts: list[Part], by_kind: Communication) -> list[str]:
    """A note where communication leads the change and no cause was found, though it may be waiting all the same."""
    if not parts or parts[0].part != COMMUNICATION or not parts[0].delta_ns:
        return []
    world_size = world_size_of([pairing.base.first_rank, pairing.new.first_rank]) or 0
    if 0 < len(pairing.ranks) < world_size:
        return [
            f"Only {len(pairing.ranks)} of {world_size} ranks were compared, and a wait for any other looks like "
            "communication. To see who is late, record them all with profile_ranks."
        ]
    wait_ns = sum(kind.wait_delta_ns or 0 for kind in by_kind.kinds)
    if wall.verdict.is_change and wait_ns / parts[0].delta_ns > _MOST:
        return [
            "Most of the change in communication is waiting, but no rank is steadily the cause. `flagprof ranks` "
            "looks for pauses that move from rank to rank, and `flagprof collectives` for a slow link."
        ]
    return []


def _notes(pairing: Pairing, measurement: Measurement, thresholds: Thresholds) -> list[str]:
    notes = []
    work = "kernel time"
    if measurement.work is MetricName.COMPUTE_NS:
        work = "compute"
        notes.append("Compute is kernel time outside collectives, whose kernels run for as long as they wait.")
    if pairing.by_step and measurement.job[MetricName.WALL_NS].interval is None:
        notes.append("One step has no spread, so the times get no verdict. Capture at least two steps.")
    if len(pairing.base.runs) == len(pairing.new.runs) == 1:
        notes.append(
            "With one run a side, run-to-run noise is unmeasured. Changes count from "
            f"{thresholds.kernel_percent:g}% of {work} and {thresholds.wall_percent:g}% of wall time."
        )
    return notes
