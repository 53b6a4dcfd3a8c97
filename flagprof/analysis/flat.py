"""The flat profile: calls and time for each name."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from flagprof.errors import FlagprofError
from flagprof.model.categories import COPIES, Rules, categorise
from flagprof.model.summary import NO_OPERATOR, Rank


@dataclass
class Row:
    name: str
    calls: int
    time_ns: int
    share: float
    calls_per_step: float | None
    time_ns_per_step: float | None
    category: str
    kernel: str | None = None
    """By operator: the kernel that it launched, and its inputs' shapes and dtypes where they were recorded."""
    shapes: Any = None
    dtypes: Any = None


@dataclass
class FlatProfile:
    unit: str
    by: str
    steps: int
    """Summed over the ranks."""
    calls: int
    time_ns: int
    unassigned_calls: int
    """Included in `calls` and in the rows' totals, but not in their figures per step."""
    rows: list[Row]
    copies: list[Row] | None
    """The GPU's copies and fills, which are in none of the figures above. None where they were not recorded."""


class _Key(NamedTuple):
    name: str
    inputs: str = ""
    kernel: str = ""


class _Entry(NamedTuple):
    key: _Key
    in_step: bool
    calls: int
    time_ns: int


@dataclass
class _Sum:
    calls: int = 0
    time_ns: int = 0
    calls_in_steps: int = 0
    time_in_steps_ns: int = 0


def flat_profile(ranks: list[Rank], by: str = "kernel", rules: Rules = ()) -> FlatProfile:
    ranks = [rank for rank in ranks if rank.kernels is not None]
    unit = "kernels" if any(rank.unit == "kernels" for rank in ranks) else "operators"
    ranks = [rank for rank in ranks if rank.unit == unit]
    by_launcher = by == "operator" and unit == "kernels"
    if by_launcher and not any(rank.launched for rank in ranks):
        raise FlagprofError(
            "The trace has no operators. Record it with the torch profiler and pytorch_profiler_collect_shapes: true."
        )
    entries: Iterable[_Entry] = chain.from_iterable(map(_by_launcher if by_launcher else _by_name, ranks))
    if by == "category":
        entries = (entry._replace(key=_Key(categorise(entry.key.name, rules))) for entry in entries)
    steps = sum(len(rank.counted_steps) for rank in ranks)
    sums = _add_up(entries)
    rows = _rows(sums, steps, lambda key: key.name if by == "category" else categorise(key.kernel or key.name, rules))
    copies = None
    if ranks and all(rank.unassigned_copies is not None for rank in ranks):
        copies = _rows(_add_up(chain.from_iterable(map(_copies, ranks))), steps, lambda _: COPIES)
    calls = sum(row.calls for row in rows)
    unassigned = calls - sum(each.calls_in_steps for each in sums.values())
    return FlatProfile(unit, by, steps, calls, sum(row.time_ns for row in rows), unassigned, rows, copies)


def _add_up(entries: Iterable[_Entry]) -> dict[_Key, _Sum]:
    sums: defaultdict[_Key, _Sum] = defaultdict(_Sum)
    for key, in_step, calls, time_ns in entries:
        total = sums[key]
        total.calls += calls
        total.time_ns += time_ns
        if in_step:
            total.calls_in_steps += calls
            total.time_in_steps_ns += time_ns
    return sums


def _rows(sums: dict[_Key, _Sum], steps: int, category_of: Callable[[_Key], str]) -> list[Row]:
    total_ns = sum(each.time_ns for each in sums.values())
    rows = [
        Row(
            key.name,
            each.calls,
            each.time_ns,
            each.time_ns / total_ns if total_ns else 0.0,
            each.calls_in_steps / steps if steps else None,
            each.time_in_steps_ns / steps if steps else None,
            category_of(key),
            key.kernel or None,
            *_inputs(key.inputs),
        )
        for key, each in sums.items()
    ]
    return sorted(rows, key=lambda row: (-row.time_ns, row.name))


def _by_name(rank: Rank) -> Iterator[_Entry]:
    keys = [_Key(name) for name in rank.names]
    for usage in (rank.unassigned, *(step.usage for step in rank.steps)):
        for index, calls, time_ns in zip(usage.name, usage.calls, usage.time_ns, strict=True):
            yield _Entry(keys[index], usage is not rank.unassigned, calls, time_ns)


def _by_launcher(rank: Rank) -> Iterator[_Entry]:
    entries = [
        _Entry(_Key(rank.names[each.operator], rank.names[each.shapes], rank.names[each.kernel]), step >= 0, *counted)
        for each in rank.launched
        for step, counted in each.steps.items()
    ]
    yield from entries
    # A rank or a capture may have been recorded without operators. Its kernels count all the same.
    every_kernel = list(_by_name(rank))
    for in_step in (True, False):
        wanted, found = ([each for each in side if each.in_step == in_step] for side in (every_kernel, entries))
        if calls := sum(each.calls for each in wanted) - sum(each.calls for each in found):
            time_ns = sum(each.time_ns for each in wanted) - sum(each.time_ns for each in found)
            yield _Entry(_Key(NO_OPERATOR), in_step, calls, time_ns)


def _copies(rank: Rank) -> Iterator[_Entry]:
    for in_step, copies in ((False, rank.unassigned_copies), *((True, step.copies) for step in rank.steps)):
        for name, (calls, time_ns) in (copies or {}).items():
            yield _Entry(_Key(name), in_step, calls, time_ns)


def _inputs(text: str) -> tuple[Any, Any]:
    try:
        shapes, dtypes = json.loads(text)
    except (ValueError, RecursionError):
        return None, None
    return shapes, dtypes
