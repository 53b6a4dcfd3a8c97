"""What changed between two sets of runs, and whether that is beyond the noise."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import fmean

from flagprof.analysis.diff import changes, context
from flagprof.analysis.diff.changes import Change, Part
from flagprof.analysis.diff.pairing import Pairing, Sample, Side, pair
from flagprof.analysis.statistics import IMPROVEMENT, INCONCLUSIVE, NO_CHANGE, REGRESSION, Estimate, judge, margin
from flagprof.config.selection import compact
from flagprof.errors import FlagprofError
from flagprof.model.summary import Run
from flagprof.model.verdicts import Caveat, Completeness, Level

COUNTS = ("kernels", "operators")
_NEVER = 1e18
"""What a threshold of `inf` comes to."""
_UNPROVEN_EFFECTS = 2
"""How many smallest effects an inconclusive time may rise by before it outvotes fewer kernels."""
_SMALL_COUNT_CHANGE = 0.05
"""The share of a step's kernels that a different marking of steps can add or take, as Megatron's logging does."""


@dataclass(frozen=True)
class Thresholds:
    """The smallest changes that count."""

    count: float = 1
    kernel_percent: float = 1
    wall_percent: float = 5

    def __post_init__(self) -> None:
        if any(map(math.isnan, (self.count, self.kernel_percent, self.wall_percent))):
            raise FlagprofError("A threshold is not a number. Give one, or inf to leave its metric out.")


@dataclass
class Metric:
    base: float | None
    new: float | None
    delta: float | None
    verdict: str
    interval: tuple[float, float] | None = None
    """The 95% interval of `delta`, where the spread is known."""
    smallest_effect: float | None = None


@dataclass
class Diff:
    verdict: str
    metrics: dict[str, Metric]
    unit: str
    by_step: bool
    ranks: list[int | None]
    runs: dict[str, int]
    steps: dict[str, int]
    completeness: dict[str, str]
    breakdown: list[Part]
    phases: list[Change]
    operators: list[Change]
    changes: list[Change]
    same_vendor: bool
    differences: list[context.Difference]
    warnings: list[str]
    notes: list[str]


def diff(base: list[Run], new: list[Run], thresholds: Thresholds) -> Diff:
    pairing = pair(base, new)
    sides = {"base": pairing.base, "new": pairing.new}
    first_base, first_new = (side[0][0].steps[0][0] for side in sides.values())
    differences = context.differences(first_base, first_new)
    warnings = pairing.warnings + context.comparability(differences)
    unit = "kernels" if "kernels" in (first_base.unit, first_new.unit) else "operators"
    names = ["kernels", "kernel_ns", "wall_ns"] + (["operators"] if unit == "operators" else [])
    metrics = {name: _metric(name, pairing, thresholds, warnings) for name in names}

    other_ranges = any(each.name == "step_marker" for each in differences)
    count = metrics[unit]
    if count.verdict in (REGRESSION, IMPROVEMENT):
        small = abs(count.delta or 0) <= max(_SMALL_COUNT_CHANGE * (count.base or 0), 10)
        if not pairing.by_step or (small and (other_ranges or first_base.step_source != first_new.step_source)):
            count.verdict = INCONCLUSIVE
    base_ran_kernels, new_ran_kernels = (
        any(rank.kernels for run in side for rank in run.ranks) for side in (base, new)
    )
    alike = first_base.unit == first_new.unit and base_ran_kernels == new_ran_kernels
    if not alike:
        warnings.append("The runs may not be comparable: only one of them has GPU activity.")
    caveats = {"base": _caveats(base, pairing.base), "new": _caveats(new, pairing.new)}
    trusted = _withhold_on_loss(caveats, metrics, warnings)
    if other_ranges and base[0].step_pattern != new[0].step_pattern:
        trusted = False
        patterns = " and ".join(side[0].step_pattern or "none" for side in (base, new))
        warnings.append(f"The sides' step patterns differ ({patterns}). Give the one that the baseline was saved with.")
    warnings += _moved_work(pairing, metrics["kernel_ns"])
    if not (alike and trusted):
        for metric in metrics.values():
            metric.verdict = INCONCLUSIVE
    result = overall(metrics)
    if warning := _slower_between_steps(pairing, metrics["wall_ns"]):
        warnings.append(warning)
        result = REGRESSION if result == REGRESSION else INCONCLUSIVE
    return Diff(
        verdict=result,
        metrics=metrics,
        unit=unit,
        by_step=pairing.by_step,
        ranks=pairing.ranks,
        runs={name: len(side) for name, side in sides.items()},
        steps={name: sum(max(len(each.steps) for each in run) for run in side) for name, side in sides.items()},
        completeness={name: Completeness.of(found) for name, found in caveats.items()},
        breakdown=[] if (wall := metrics["wall_ns"].delta) is None else changes.breakdown(pairing, wall),
        phases=changes.of_phases(pairing) if alike else [],
        operators=changes.of_operators(pairing),
        changes=changes.of_usage(pairing, first_base.format == first_new.format) if alike else [],
        same_vendor=context.same_vendor(first_base, first_new),
        differences=differences,
        warnings=list(dict.fromkeys(warnings)),
        notes=_notes(pairing, metrics, thresholds),
    )


def overall(metrics: dict[str, Metric]) -> str:
    times = {metric.verdict for name, metric in metrics.items() if name not in COUNTS}
    counts = {metric.verdict for name, metric in metrics.items() if name in COUNTS}
    for moved, other in ((REGRESSION, IMPROVEMENT), (IMPROVEMENT, REGRESSION)):
        if moved in times and other not in times:
            counts.discard(other)  # A count is outvoted where the times move the other way.
    if IMPROVEMENT not in times and any(_seems_slower(each) for name, each in metrics.items() if name not in COUNTS):
        counts.discard(IMPROVEMENT)
    return next((each for each in (REGRESSION, IMPROVEMENT, INCONCLUSIVE) if each in times | counts), NO_CHANGE)


def _seems_slower(time: Metric) -> bool:
    """Too noisy to prove, and too much to pass for an improvement."""
    return time.verdict == INCONCLUSIVE and (time.delta or 0) > _UNPROVEN_EFFECTS * (time.smallest_effect or 0)


def _slower_between_steps(pairing: Pairing, wall: Metric) -> str | None:
    """Logging, evaluation and data loading may lie outside every step, where no metric sees them."""
    sides = []
    for side in (pairing.base, pairing.new):
        runs = []
        for run in side:
            gaps = [[step.between_ns for _, step in each.steps if step.between_ns is not None] for each in run]
            if any(gaps):
                runs.append(Estimate.over_ranks([Estimate.of(each) for each in gaps if each]))
        sides.append(runs)
    if not all(sides) or wall.delta is None or wall.smallest_effect is None:
        return None
    base_ns, new_ns = (fmean(run.mean for run in runs) for runs in sides)
    grew = new_ns - base_ns >= max(wall.smallest_effect, margin(sides[0], sides[1]) or 0, 1)
    made_up_for = new_ns - base_ns + wall.delta <= -wall.smallest_effect
    if not grew or made_up_for:
        return None
    return (
        f"The time between steps went from {base_ns / 1e6:.2f} to {new_ns / 1e6:.2f} ms, which no metric holds. "
        "Look at logging, evaluation, checkpoints and data loading."
    )


def _moved_work(pairing: Pairing, kernel: Metric) -> list[str]:
    """Kernels that cross a step's edge change its figures, and not the job's."""
    if not (pairing.by_step and kernel.delta and kernel.verdict in (REGRESSION, IMPROVEMENT)):
        return []
    base, new = (
        fmean(sum(rank.unassigned.time_ns) / len(rank.counted_steps) for rank in ranks.values())
        for side in (pairing.base, pairing.new)
        for ranks in [{id(rank): rank for each in _samples(side) for rank, _ in each.steps}]
    )
    if (base - new) / kernel.delta < 0.5:
        return []
    return [
        f"Kernel time outside the steps went from {base / 1e6:.2f} to {new / 1e6:.2f} ms a step, "
        "so work may only have moved across their edges."
    ]


def _metric(name: str, pairing: Pairing, thresholds: Thresholds, warnings: list[str]) -> Metric:
    metric = _compare(name, pairing.base, pairing.new, thresholds)
    if len(pairing.ranks) > 1 and metric.verdict in (NO_CHANGE, INCONCLUSIVE):
        # The mean over ranks dilutes a change in one pipeline stage, so look at each pair of ranks too.
        confidence = 1 - 0.05 / len(pairing.ranks)
        moved: dict[str, list[int]] = {REGRESSION: [], IMPROVEMENT: []}
        for index, rank in enumerate(pairing.ranks):
            base, new = ([[run[index]] for run in side] for side in (pairing.base, pairing.new))
            moved.get(_compare(name, base, new, thresholds, confidence).verdict, []).append(rank or 0)
        found = {each: ranks for each, ranks in moved.items() if ranks}
        warnings += [f"{name}: {each} on rank(s) {compact(ranks)} alone." for each, ranks in found.items()]
        if found:
            metric.verdict = next(iter(found)) if name in COUNTS and len(found) == 1 else INCONCLUSIVE
    return metric


def _compare(name: str, base: Side, new: Side, thresholds: Thresholds, confidence: float = 0.95) -> Metric:
    if any(getattr(step, name) is None for each in _samples(base + new) for _, step in each.steps):
        return Metric(None, None, None, INCONCLUSIVE)
    before, after = (
        [Estimate.over_ranks([Estimate.of([getattr(s, name) for _, s in each.steps]) for each in run]) for run in side]
        for side in (base, new)
    )
    base_mean, new_mean = (math.fsum(run.mean for run in side) / len(side) for side in (before, after))
    delta = new_mean - base_mean
    half_width = margin(before, after, confidence)
    if half_width is None and (name in COUNTS or base_mean == new_mean == 0):
        half_width = 0.0  # With one step a side, a count is taken to repeat.
    percent = thresholds.wall_percent if name == "wall_ns" else thresholds.kernel_percent
    smallest = min(_NEVER, thresholds.count if name in COUNTS else base_mean * percent / 100)
    interval = None if half_width is None else (delta - half_width, delta + half_width)
    return Metric(base_mean, new_mean, delta, judge(delta, half_width, smallest), interval, smallest)


def _caveats(runs: list[Run], side: Side) -> list[Caveat]:
    """Those of the steps that are compared, and any loss in what was asked for but cannot be."""
    found = [caveat for each in _samples(side) for caveat in each.caveats]
    for run in runs:
        latest = {rank.rank if run.run_id else index: rank for index, rank in enumerate(run.ranks)}
        whole = [caveat for rank in latest.values() for caveat in rank.all_caveats] + run.absences
        found += [caveat for caveat in whole if caveat.level is Level.LOSSY]
    return found


def _withhold_on_loss(sides: dict[str, list[Caveat]], metrics: dict[str, Metric], warnings: list[str]) -> bool:
    """Lost kernels must never read as a speed-up. False where no verdict can be given at all."""
    trusted = True
    for (name, caveats), flattered in zip(sides.items(), (REGRESSION, IMPROVEMENT), strict=True):
        if caveats:
            worst = max(caveats, key=lambda caveat: caveat.level)
            warnings.append(f"The {name} side is {Completeness.of(caveats)}: {worst.reason}.")
            trusted &= worst.level is not Level.LOSSY
            for metric in metrics.values():
                if worst.level is Level.SUSPECT and metric.verdict in (flattered, NO_CHANGE):
                    metric.verdict = INCONCLUSIVE
    return trusted


def _notes(pairing: Pairing, metrics: dict[str, Metric], thresholds: Thresholds) -> list[str]:
    notes = []
    if pairing.by_step and metrics["wall_ns"].interval is None:
        notes.append("One step has no spread, so the times get no verdict. Capture at least two steps.")
    if len(pairing.base) == len(pairing.new) == 1:
        notes.append(
            "With one run a side, run-to-run noise is unmeasured. Changes count from "
            f"{thresholds.kernel_percent:g}% of kernel time and {thresholds.wall_percent:g}% of wall time."
        )
    return notes


def _samples(side: Side) -> list[Sample]:
    return [sample for run in side for sample in run]
