"""Where a difference lies: in which parts of the step, phases, operators and kernels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from flagprof.analysis.diff.names import CommonNames
from flagprof.analysis.diff.pairing import Pairing, Sample, Side
from flagprof.analysis.usage import launched_in, summed_rows
from flagprof.enums import StrEnum
from flagprof.model.step import Step
from flagprof.model.summary import Rank, Unit

_DIGITS = 6
"""Means are rounded to so many decimals, so that equal ones compare as equal however they were added up."""

_Entry = tuple[str, int, int]
"""A name, its calls and its time. It is a plain tuple, as a large job has millions."""
_EntriesOfSteps = Callable[[Rank, list[Step]], Iterable[_Entry]]


@dataclass
class Part:
    """One part of a step's wall time, as a mean for a step."""

    part: str
    base_ns: float
    new_ns: float
    delta_ns: int


class Status(StrEnum):
    ADDED = "added"
    GONE = "gone"
    CHANGED = "changed"
    """It is on both sides, with other calls or another time."""


@dataclass
class Change:
    """One kernel, operator or phase, in calls and time per step."""

    name: str
    status: Status
    base_calls: float
    new_calls: float
    base_ns: float
    new_ns: float
    is_collective: bool = False
    """Set for a collective's kernel, whose time includes its waiting."""

    @property
    def delta_ns(self) -> float:
        return self.new_ns - self.base_ns


@dataclass(slots=True)
class _Amount:
    calls: float = 0
    time_ns: float = 0


def breakdown(pairing: Pairing, wall_delta: float | None) -> list[Part]:
    """The parts, largest change first. Their deltas are whole nanoseconds that add up to the rounded `wall_delta`."""
    if wall_delta is None:
        return []
    parts = [
        Part(change.name, change.base_ns, change.new_ns, round(change.delta_ns))
        for change in _compare(pairing, _part_entries)
    ]
    if parts:
        rounding_error = round(wall_delta) - sum(part.delta_ns for part in parts)
        parts[0].delta_ns += rounding_error
    return parts


def of_usage(pairing: Pairing, same_profiler: bool) -> list[Change]:
    """The kernels that changed, or the operators where there is no GPU."""
    common_names = CommonNames(same_profiler)

    def entries(rank: Rank, steps: list[Step]) -> Iterator[_Entry]:
        for index, calls, time_ns in summed_rows(step.usage for step in steps):
            yield common_names[rank.names[index]], calls, time_ns

    changes = _unequal(_compare(pairing, entries))
    if pairing.has_collective_kernels:
        for change in changes:
            change.is_collective = pairing.collectives.include(change.name)
    return changes


def of_phases(pairing: Pairing) -> list[Change]:
    """The phases of both sides that changed, by kernel time, or by time on the host where there is no GPU."""
    changes = _unequal(_compare(pairing, _phase_entries))
    return [change for change in changes if change.status is Status.CHANGED]


def of_operators(pairing: Pairing) -> list[Change]:
    """The kernels that changed, by the operator that launched them, which is the same on every vendor's GPU."""
    if not all(rank.launched for side in pairing.sides for rank, _ in side.steps):
        return []
    return _unequal(_compare(pairing, _operator_entries if pairing.by_step else _operator_entries_of_recording))


def _part_entries(_rank: Rank, steps: list[Step]) -> Iterator[_Entry]:
    for step in steps:
        for name, time_ns in step.parts.items():
            yield name, 0, time_ns


def _phase_entries(rank: Rank, steps: list[Step]) -> Iterator[_Entry]:
    for step in steps:
        for name, phase in step.phases.items():
            time_ns = phase.kernel_ns if rank.unit is Unit.KERNELS else phase.host_ns
            yield name, phase.kernels, time_ns


def _operator_entries(rank: Rank, steps: list[Step]) -> Iterator[_Entry]:
    """Ranges that share a step number share one entry in `Rank.launched`, which is counted once."""
    numbers = {step.step for step in steps}
    for launched in rank.launched:
        if amount := launched_in(launched, numbers):
            yield rank.names[launched.operator], *amount


def _operator_entries_of_recording(rank: Rank, _steps: list[Step]) -> Iterator[_Entry]:
    for launched in rank.launched:
        for calls, time_ns in launched.steps.values():
            yield rank.names[launched.operator], calls, time_ns


def _unequal(changes: list[Change]) -> list[Change]:
    return [change for change in changes if change.base_calls != change.new_calls or change.base_ns != change.new_ns]


def _compare(pairing: Pairing, entries_of: _EntriesOfSteps) -> list[Change]:
    """Every name of either side, changed or not, with the largest change in time first."""
    base = _means_per_step(pairing.base, entries_of)
    new = _means_per_step(pairing.new, entries_of)
    changes = [_change(name, base.get(name), new.get(name)) for name in base | new]
    return sorted(changes, key=lambda change: (-abs(change.delta_ns), change.name))


def _change(name: str, base: _Amount | None, new: _Amount | None) -> Change:
    status = Status.CHANGED
    if base is None:
        status = Status.ADDED
        base = _Amount()
    if new is None:
        status = Status.GONE
        new = _Amount()
    return Change(
        name,
        status,
        base_calls=round(base.calls, _DIGITS),
        new_calls=round(new.calls, _DIGITS),
        base_ns=round(base.time_ns, _DIGITS),
        new_ns=round(new.time_ns, _DIGITS),
    )


def _means_per_step(side: Side, entries_of: _EntriesOfSteps) -> dict[str, _Amount]:
    """Each name's mean for a step. All runs weigh the same, and so do all ranks of a run."""
    means: defaultdict[str, _Amount] = defaultdict(_Amount)
    for samples in side.samples:
        for sample in samples:
            divisor = len(side.samples) * len(samples) * len(sample)
            for name, total in _totals(sample, entries_of).items():
                mean = means[name]
                mean.calls += total.calls / divisor
                mean.time_ns += total.time_ns / divisor
    return means


def _totals(sample: Sample, entries_of: _EntriesOfSteps) -> dict[str, _Amount]:
    totals: defaultdict[str, _Amount] = defaultdict(_Amount)
    for _, group in groupby(sample, lambda each: id(each.rank)):
        of_one_summary = list(group)
        for name, calls, time_ns in entries_of(of_one_summary[0].rank, [step for _, step in of_one_summary]):
            total = totals[name]
            total.calls += calls
            total.time_ns += time_ns
    return totals
