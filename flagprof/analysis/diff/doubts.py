"""Reasons to doubt a metric's verdict: lost records, steps that are marked differently, and work outside the steps."""

from __future__ import annotations

from collections.abc import Iterable
from statistics import fmean

from flagprof.analysis.diff.compute import CollectiveKernels
from flagprof.analysis.diff.means import Metric
from flagprof.analysis.diff.overall import has_grown
from flagprof.analysis.diff.pairing import Pairing, Side
from flagprof.analysis.diff.verdicts import SideName, Verdict
from flagprof.model.summary import Rank, Run
from flagprof.model.verdicts import Caveat, Completeness, Level

_SMALL_COUNT_SHARE = 0.05
"""The share of a step's kernels that a different marking of steps can add or take, as Megatron's logging does."""
_SMALL_COUNT = 10
"""So many kernels are a small change in a step of any size."""
_MOVED_SHARE = 0.5
"""Work may only have moved where the kernel time outside the steps makes up for this share of the change in them."""
_VERDICT_FROM_LOSS = {SideName.BASE: Verdict.REGRESSION, SideName.NEW: Verdict.IMPROVEMENT}
"""What a loss of kernels on each side looks like."""


def doubt_count(count: Metric, by_step: bool, marked_differently: bool) -> None:
    """Make a change in the count inconclusive where the sides may only cover different work."""
    if not count.verdict.is_change:
        return
    if not by_step or (marked_differently and _is_small_change(count)):
        count.verdict = Verdict.INCONCLUSIVE


def _is_small_change(count: Metric) -> bool:
    if count.delta is None or count.base is None:
        return False
    return abs(count.delta) <= max(_SMALL_COUNT_SHARE * count.base, _SMALL_COUNT)


def only_one_used_a_gpu(pairing: Pairing) -> bool:
    if pairing.base.first_rank.unit is not pairing.new.first_rank.unit:
        return True
    return _ran_kernels(pairing.base) != _ran_kernels(pairing.new)


def _ran_kernels(side: Side) -> bool:
    return any(rank.kernels for run in side.runs for rank in run.ranks)


def caveats_of(side: Side) -> list[Caveat]:
    """The caveats of the steps that are compared, and any loss in what was asked for but cannot be compared."""
    caveats = [caveat for _, step in side.steps for caveat in step.caveats]
    for run in side.runs:
        of_run = [caveat for rank in _without_earlier_attempts(run) for caveat in rank.all_caveats] + run.absences
        caveats += [caveat for caveat in of_run if caveat.level is Level.LOSSY]
    return caveats


def _without_earlier_attempts(run: Run) -> list[Rank]:
    if not run.run_id:  # In a folder of anyone's traces, two files of one rank both count.
        return run.ranks
    last_of_each = {rank.rank: rank for rank in run.ranks}
    return list(last_of_each.values())


def doubt_incomplete_side(side: SideName, caveats: list[Caveat], metrics: Iterable[Metric]) -> list[str]:
    """Lost kernels must never read as a speed-up.

    Where a loss is suspected, each verdict that it could explain becomes inconclusive. Returns the warning to give.
    """
    if not caveats:
        return []
    worst = max(caveats, key=lambda caveat: caveat.level)
    if worst.level is Level.SUSPECT:
        for metric in metrics:
            if metric.verdict in (_VERDICT_FROM_LOSS[side], Verdict.NO_CHANGE):
                metric.verdict = Verdict.INCONCLUSIVE
    return [f"The {side} side is {Completeness.of(caveats)}: {worst.reason}."]


def other_step_pattern(pairing: Pairing) -> list[str]:
    """A warning where the sides were read with different step patterns, as a baseline and a run can be."""
    base = pairing.base.runs[0].step_pattern
    new = pairing.new.runs[0].step_pattern
    if base == new:
        return []
    patterns = f"{base or 'none'} and {new or 'none'}"
    return [f"The sides' step patterns differ ({patterns}). Give the one that the baseline was saved with."]


def moved_work(pairing: Pairing, kernel_time: Metric) -> list[str]:
    """A warning where kernels crossed a step's edge, which changes the step's figures and not the job's."""
    if not (pairing.by_step and kernel_time.delta and kernel_time.verdict.is_change):
        return []
    base_ns = _compute_ns_outside_steps(pairing.base, pairing.collectives)
    new_ns = _compute_ns_outside_steps(pairing.new, pairing.collectives)
    if (base_ns - new_ns) / kernel_time.delta < _MOVED_SHARE:
        return []
    return [
        f"Kernel time outside the steps went from {base_ns / 1e6:.2f} to {new_ns / 1e6:.2f} ms a step, "
        "so work may only have moved across their edges."
    ]


def _compute_ns_outside_steps(side: Side, collectives: CollectiveKernels) -> float:
    """The mean for a step and a rank."""
    distinct_ranks = {id(rank): rank for rank, _ in side.steps}.values()
    means_ns = []
    for rank in distinct_ranks:
        compute_ns = sum(rank.unassigned.time_ns) - collectives.time_ns(rank, rank.unassigned)
        means_ns.append(compute_ns / len(rank.counted_steps))
    return fmean(means_ns)


def slower_between_steps(between: Metric) -> list[str]:
    """A warning where the time between steps grew, since the breakdown and the kernels show nothing of it."""
    if between.base is None or between.new is None or not has_grown(between):
        return []
    return [
        f"The time between steps went from {between.base / 1e6:.2f} to {between.new / 1e6:.2f} ms. "
        "Look at logging, evaluation, checkpoints and data loading."
    ]
