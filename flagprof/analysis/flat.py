"""The flat profile: calls and time for each name."""

from __future__ import annotations

import json
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

from flagprof.analysis.owned import Owned, by_owner
from flagprof.analysis.usage import summed_rows
from flagprof.errors import FlagprofError
from flagprof.model.categories import COPIES, OTHER, Rules, categorise
from flagprof.model.choices import Grouping
from flagprof.model.step import Copies
from flagprof.model.summary import NO_OPERATOR, Rank, Unit


@dataclass
class Row:
    name: str
    calls: int
    time_ns: int
    share: float
    """Its share of the time of all rows."""
    calls_per_step: float | None
    """None where there are no steps."""
    time_ns_per_step: float | None
    category: str | None
    """Where operators give a kernel several categories, the one with most of its time. None for a module or range."""
    kernel: str | None = None
    """By operator: the kernel that it launched, and its inputs' shapes and dtypes where they were recorded."""
    shapes: Any = None
    dtypes: Any = None
    forward_ns: int | None = None
    """By module or range: the parts of `time_ns` outside the backward pass and in it, where the trace shows that."""
    backward_ns: int | None = None
    inclusive_ns: int | None = None
    """For a function of a call tree: its time with that of its callees."""


@dataclass
class FlatProfile:
    """The answer of `flagprof kernels`. Its fields, in this order, are the command's JSON."""

    unit: Unit
    by: Grouping
    steps: int
    """The counted steps, summed over the ranks."""
    calls: int
    time_ns: int
    unassigned_calls: int
    """Included in `calls` and in the rows' totals, but not in their figures per step."""
    rows: list[Row]
    copies: list[Row] | None
    """The GPU's copies and fills, which are in none of the figures above. None where they were not recorded."""


class _Key(NamedTuple):
    """What tells one row from another. Only a profile by operator has more than the name."""

    name: str
    inputs: str = ""
    """The operator's shapes and dtypes, as JSON."""
    kernel: str = ""


@dataclass(slots=True)
class _Amount:
    calls: int = 0
    time_ns: int = 0

    def add(self, calls: int, time_ns: int) -> None:
        self.calls += calls
        self.time_ns += time_ns


class _Sum:
    """The calls and time of one row, kept apart by whether they belong to a step."""

    __slots__ = ("categories", "in_steps", "unassigned")

    def __init__(self) -> None:
        self.in_steps = _Amount()
        self.unassigned = _Amount()
        self.categories: defaultdict[str, int] = defaultdict(int)
        """Its time in each category."""

    def add(self, other: _Sum, category: str) -> None:
        self.in_steps.add(other.in_steps.calls, other.in_steps.time_ns)
        self.unassigned.add(other.unassigned.calls, other.unassigned.time_ns)
        self.categories[category] += other.time_ns

    @property
    def calls(self) -> int:
        return self.in_steps.calls + self.unassigned.calls

    @property
    def time_ns(self) -> int:
        return self.in_steps.time_ns + self.unassigned.time_ns


_Sums = defaultdict[_Key, _Sum]


def flat_profile(ranks: list[Rank], by: Grouping = Grouping.KERNEL, rules: Rules = ()) -> FlatProfile:
    """Sum the ranks' kernels, or their operators where none has a GPU."""
    counted = [rank for rank in ranks if rank.kernels is not None]
    unit = Unit.KERNELS if any(rank.unit is Unit.KERNELS for rank in counted) else Unit.OPERATORS
    ranks = [rank for rank in counted if rank.unit is unit]
    steps = sum(len(rank.counted_steps) for rank in ranks)

    owned: dict[str, Owned] = {}
    if by in (Grouping.MODULE, Grouping.RANGE):
        owned = by_owner(ranks, by)
        sums = _sum_by_owner(owned)
    elif by is Grouping.CATEGORY:
        sums = _sum_by_category(ranks, rules)
    elif by is Grouping.OPERATOR and unit is Unit.KERNELS:
        sums = _sum_by_operator(ranks, rules)
    else:
        sums = _sum_by_name(ranks, rules)
    rows = _rows(sums, steps, default_category=None if owned else OTHER)
    if owned:
        for row in rows:
            row.forward_ns = owned[row.name].forward_ns
            row.backward_ns = owned[row.name].backward_ns
    elif by is not Grouping.CATEGORY and all(rank.inclusive_ns for rank in ranks):
        for row in rows:
            row.inclusive_ns = sum(rank.inclusive_ns.get(row.name, 0) for rank in ranks)
    return FlatProfile(
        unit=unit,
        by=by,
        steps=steps,
        calls=sum(total.calls for total in sums.values()),
        time_ns=sum(total.time_ns for total in sums.values()),
        unassigned_calls=sum(total.unassigned.calls for total in sums.values()),
        rows=rows,
        copies=_copy_rows(ranks, steps),
    )


def times_by_category(ranks: list[Rank], rules: Rules) -> dict[str, dict[str, int]]:
    """For each kernel's name, its time in each category."""
    return {key.name: total.categories for key, total in _sum_by_name(ranks, rules).items()}


def _sum_by_name(ranks: list[Rank], rules: Rules) -> _Sums:
    sums: _Sums = defaultdict(_Sum)
    for (name, by_operator), total in _sum_by_kernel(ranks).items():
        sums[_Key(name)].add(total, categorise(name, rules, by_operator))
    return sums


def _sum_by_category(ranks: list[Rank], rules: Rules) -> _Sums:
    sums: _Sums = defaultdict(_Sum)
    for (name, by_operator), total in _sum_by_kernel(ranks).items():
        category = categorise(name, rules, by_operator)
        sums[_Key(category)].add(total, category)
    return sums


def _sum_by_owner(owned: dict[str, Owned]) -> _Sums:
    sums: _Sums = defaultdict(_Sum)
    for name, each in owned.items():
        sums[_Key(name)].in_steps.add(each.in_steps.calls, each.in_steps.time_ns)
        sums[_Key(name)].unassigned.add(each.unassigned.calls, each.unassigned.time_ns)
    return sums


def _sum_by_kernel(ranks: list[Rank]) -> dict[tuple[str, str | None], _Sum]:
    """By name, and by the category that the launching operator gives it."""
    sums: defaultdict[tuple[str, str | None], _Sum] = defaultdict(_Sum)
    for rank in ranks:
        names, categories = rank.names, rank.operator_categories
        for index, calls, time_ns in rank.unassigned.rows():
            sums[names[index], categories.get(index)].unassigned.add(calls, time_ns)
        for index, calls, time_ns in summed_rows(step.usage for step in rank.captured_steps):
            sums[names[index], categories.get(index)].in_steps.add(calls, time_ns)
    return sums


def _sum_by_operator(ranks: list[Rank], rules: Rules) -> _Sums:
    if not any(rank.launched for rank in ranks):
        raise FlagprofError(
            "The trace has no operators. Record it with the torch profiler and pytorch_profiler_collect_shapes: true."
        )
    sums: _Sums = defaultdict(_Sum)
    for rank in ranks:
        # A rank or a capture may have been recorded without operators. Its kernels count all the same.
        remainder = _all_kernels(rank)
        for launched in rank.launched:
            key = _Key(rank.names[launched.operator], rank.names[launched.shapes], rank.names[launched.kernel])
            category = rank.category(launched.kernel, rules)
            for step, (calls, time_ns) in launched.steps.items():
                total = sums[key]
                total.categories[category] += time_ns
                if step >= 0:  # What was launched in no step is kept under -1.
                    total.in_steps.add(calls, time_ns)
                    remainder.in_steps.add(-calls, -time_ns)
                else:
                    total.unassigned.add(calls, time_ns)
                    remainder.unassigned.add(-calls, -time_ns)
        if remainder.in_steps.calls:
            sums[_Key(NO_OPERATOR)].in_steps.add(remainder.in_steps.calls, remainder.in_steps.time_ns)
        if remainder.unassigned.calls:
            sums[_Key(NO_OPERATOR)].unassigned.add(remainder.unassigned.calls, remainder.unassigned.time_ns)
    return sums


def _all_kernels(rank: Rank) -> _Sum:
    total = _Sum()
    total.unassigned.add(sum(rank.unassigned.calls), sum(rank.unassigned.time_ns))
    for step in rank.captured_steps:
        total.in_steps.add(sum(step.usage.calls), sum(step.usage.time_ns))
    return total


def _copy_rows(ranks: list[Rank], steps: int) -> list[Row] | None:
    """None unless the copies of every rank were recorded."""
    if not ranks:
        return None
    sums: _Sums = defaultdict(_Sum)
    for rank in ranks:
        if rank.unassigned_copies is None:
            return None
        for name, (calls, time_ns) in rank.unassigned_copies.items():
            sums[_Key(name)].unassigned.add(calls, time_ns)
        for step in rank.captured_steps:
            copies: Copies = step.copies or {}
            for name, (calls, time_ns) in copies.items():
                sums[_Key(name)].in_steps.add(calls, time_ns)
    return _rows(sums, steps, default_category=COPIES)


def _rows(sums: _Sums, steps: int, default_category: str | None) -> list[Row]:
    """One row for each sum, the longest first."""
    all_ns = sum(total.time_ns for total in sums.values())
    rows = []
    for key, total in sums.items():
        row = Row(
            name=key.name,
            calls=total.calls,
            time_ns=total.time_ns,
            share=total.time_ns / all_ns if all_ns else 0.0,
            calls_per_step=None,
            time_ns_per_step=None,
            category=max(total.categories, key=total.categories.__getitem__, default=default_category),
            kernel=key.kernel or None,
        )
        if steps:
            row.calls_per_step = total.in_steps.calls / steps
            row.time_ns_per_step = total.in_steps.time_ns / steps
        row.shapes, row.dtypes = _shapes_and_dtypes(key.inputs)
        rows.append(row)
    return sorted(rows, key=lambda row: (-row.time_ns, row.name))


def _shapes_and_dtypes(inputs: str) -> tuple[Any, Any]:
    """Both are None where they were not recorded, or cannot be read."""
    try:
        shapes, dtypes = json.loads(inputs)
    except (ValueError, RecursionError):
        return None, None
    return shapes, dtypes
