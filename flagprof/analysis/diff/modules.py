"""Which modules' time changed, beyond its noise."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import median_high, median_low

from flagprof.analysis.diff import doubts
from flagprof.analysis.diff.means import Metric, compare_figure, mean_of
from flagprof.analysis.diff.metrics import MetricName, Thresholds, confidence_among
from flagprof.analysis.diff.pairing import Pairing, Side
from flagprof.analysis.diff.verdicts import Verdict, judge
from flagprof.model.charges import NO_MODULE, Charge
from flagprof.model.step import Step
from flagprof.model.summary import Rank, Unit

_Figure = Callable[[Charge], int | None]
_NOTHING = Charge()
_FEWEST_FOR_SHARED_CHANGE = 3
_WAITING_SHARE = 0.5
"""A module may only have waited, where the change in waiting comes to this share of its own."""

_ONE_SIDE = "Modules are not compared, as some steps were recorded without them. profile_modules=true records them."
_OTHER_WORK = "Modules are not compared, as they do not hold just the work that is compared."
_OTHER_NAMES = "Modules are not compared, as the two sides have none in common."
_MOVED = (
    "Work moved between the modules and what is charged to none, as it does where only one side is compiled, replays "
    "graphs or recorded operators. So no module is named as changed."
)


@dataclass
class ModuleChange:
    """A module's work without that of the modules in it, as means for a step. The times leave out collectives."""

    name: str
    verdict: Verdict
    base_calls: float
    new_calls: float
    base_ns: float
    new_ns: float
    delta_ns: float
    noise_ns: float | None
    """Half the width of the interval of `delta_ns`. None where the spread is not known."""
    forward_delta_ns: float | None
    backward_delta_ns: float | None
    """Both are None where a side does not show the backward pass, and for a module with collectives."""


def by_module(
    pairing: Pairing, unit: Unit, thresholds: Thresholds, can_tell: bool, notes: list[str]
) -> list[ModuleChange] | None:
    """Every module of either side, the largest change first. None where they cannot be compared."""
    if all(step.modules is None for side in pairing.sides for _, step in side.steps):
        return None
    if obstacle := _obstacle(pairing):
        notes.append(obstacle)
        return None
    names = sorted(_names(pairing.base) | _names(pairing.new))
    metrics, smallest_ns = _judged_times(pairing, names, unit, thresholds)
    changes = [_change(pairing, name, metric) for name, metric in metrics.items()]
    notes += _doubt_shared_change(changes, smallest_ns)

    has_moved = _has_moved(changes)
    if has_moved:
        notes.append(_MOVED)
    waiting_ns = _change_in_waiting(pairing) if unit is Unit.OPERATORS else 0
    for change in changes:
        may_be_waiting = change.verdict.is_change and waiting_ns / change.delta_ns >= _WAITING_SHARE
        if has_moved or may_be_waiting or not can_tell:
            change.verdict = Verdict.INCONCLUSIVE
    return sorted(changes, key=lambda change: -abs(change.delta_ns))


def _obstacle(pairing: Pairing) -> str | None:
    for side in pairing.sides:
        for _, step in side.steps:
            if step.modules is None:
                return _ONE_SIDE
            if sum(charge.calls for charge in step.modules.values()) != sum(step.usage.calls):
                return _OTHER_WORK
    if not (_names(pairing.base) & _names(pairing.new)) - {NO_MODULE}:
        return _OTHER_NAMES
    return None


def _names(side: Side) -> set[str]:
    return {name for _, step in side.steps for name in step.modules or ()}


def _of_module(name: str, figure: _Figure, _rank: Rank, step: Step) -> int | None:
    return figure((step.modules or {}).get(name, _NOTHING))


def _compute_ns(charge: Charge) -> int:
    return charge.time_ns - charge.collective_ns


def _backward_ns(charge: Charge) -> int | None:
    return None if charge.collective_ns else charge.backward_ns


def _judged_times(
    pairing: Pairing, names: list[str], unit: Unit, thresholds: Thresholds
) -> tuple[dict[str, Metric], float]:
    """And the smallest change that counts, which is the whole step's. The modules share one chance of a false alarm."""
    confidence = confidence_among(len(names))
    metrics = {name: compare_figure(partial(_of_module, name, _compute_ns), pairing, confidence) for name in names}
    # Time on the host is as unsteady as the wall time.
    judged_as = MetricName.COMPUTE_NS if unit is Unit.KERNELS else MetricName.WALL_NS
    smallest_ns = thresholds.smallest_effect(judged_as, sum(metric.base or 0 for metric in metrics.values()))
    for metric in metrics.values():
        metric.verdict = judge(metric.delta or 0, metric.noise, smallest_ns)
    for side in pairing.sides:
        doubts.doubt_incomplete_side(side.name, doubts.caveats_of(side), metrics.values())
    return metrics, smallest_ns


def _doubt_shared_change(changes: list[ModuleChange], smallest_ns: float) -> list[str]:
    """A slower machine slows every module, and the largest would get the blame. Returns the note to give."""
    growths = [each.delta_ns / each.base_ns for each in changes if each.base_ns and each.base_calls == each.new_calls]
    if len(growths) < _FEWEST_FOR_SHARED_CHANGE:
        return []
    # Half of the modules may have changed for one true reason, so the middle one that changed less is taken.
    shared = min(median_low(growths), median_high(growths), key=abs)
    doubted = [
        change
        for change in changes
        if change.verdict.is_change
        and judge(change.delta_ns - shared * change.base_ns, change.noise_ns, smallest_ns) is not change.verdict
    ]
    for change in doubted:
        change.verdict = Verdict.INCONCLUSIVE
    if not doubted:
        return []
    return [f"The typical module's time changed by {shared:+.1%}. A module is named only for a change beyond that."]


def _change(pairing: Pairing, name: str, time: Metric) -> ModuleChange:
    base_calls, new_calls = (
        mean_of(partial(_of_module, name, lambda each: each.calls), side) for side in pairing.sides
    )
    change = ModuleChange(
        name,
        time.verdict,
        base_calls=base_calls or 0,
        new_calls=new_calls or 0,
        base_ns=time.base or 0,
        new_ns=time.new or 0,
        delta_ns=time.delta or 0,
        noise_ns=time.noise,
        forward_delta_ns=None,
        backward_delta_ns=None,
    )
    base_ns, new_ns = (mean_of(partial(_of_module, name, _backward_ns), side) for side in pairing.sides)
    if base_ns is not None and new_ns is not None:
        change.backward_delta_ns = new_ns - base_ns
        if name != NO_MODULE:
            change.forward_delta_ns = change.delta_ns - change.backward_delta_ns
    return change


def _has_moved(changes: list[ModuleChange]) -> bool:
    """Whether what is charged to no module changed one way, in calls and in time, and the modules the other way."""
    outside = next((change for change in changes if change.name == NO_MODULE), None)
    if outside is None or outside.verdict is Verdict.NO_CHANGE:
        return False
    inside = [change for change in changes if change is not outside]
    calls_outside = outside.new_calls - outside.base_calls
    calls_inside = sum(change.new_calls - change.base_calls for change in inside)
    if min(abs(calls_outside), abs(calls_inside)) < 1:
        return False
    return calls_outside * calls_inside < 0 and outside.delta_ns * sum(change.delta_ns for change in inside) < 0


def _change_in_waiting(pairing: Pairing) -> float:
    """With no GPU, a wait for other ranks may lie in the self time of any operator."""
    base_ns, new_ns = (mean_of(lambda _, step: step.blocked_ns or 0, side) or 0 for side in pairing.sides)
    return new_ns - base_ns
