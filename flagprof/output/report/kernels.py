"""The tables of kernels, or of operators where there is no GPU."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from markupsafe import escape

from flagprof.analysis.diff.changes import Change
from flagprof.analysis.diff.compare import Diff
from flagprof.analysis.flat import Row
from flagprof.errors import printable
from flagprof.model.categories import OTHER
from flagprof.output.report.side import Side
from flagprof.output.text import milliseconds, number, shorten

_MOST_ROWS = 1500
_MOST_NAME_BYTES = 700_000
_LONGEST_NAME = 10_000


class Figure(NamedTuple):
    value: float
    """What its column is sorted by."""
    text: str


@dataclass
class Line:
    name: str
    category: str
    figures: list[Figure]


@dataclass
class KernelTable:
    title: str
    note: str
    header: list[str]
    """The headings of the figures."""
    lines: list[Line]
    total: int
    """How many lines there were before some were left out to bound the page's size."""
    command: str
    """The command whose JSON has them all."""


def tables(sides: list[Side], result: Diff | None) -> list[KernelTable]:
    found = []
    if result and result.changes and result.same_vendor:
        found.append(_of_changes(result, sides))
    found += [_of_side(side) for side in sides if side.profile.rows]
    return found


def _of_side(side: Side) -> KernelTable:
    profile = side.profile
    note = "Totals are over all ranks, and include what lies in no step."
    if not side.is_on_gpu:
        note += " An operator's time leaves out the operators inside it."
    header = ["calls", "ms in all", "µs a call", "share"]
    if profile.steps:
        header = ["calls a step", "ms a step", *header]
    lines = _within_budget(_line_of_row(row) for row in profile.rows)
    return KernelTable(side.title, note, header, lines, total=len(profile.rows), command="kernels")


def _line_of_row(row: Row) -> Line:
    figures = []
    if row.calls_per_step is not None and row.time_ns_per_step is not None:
        figures += [_count(row.calls_per_step), _time(row.time_ns_per_step)]
    call_ns = row.time_ns / max(row.calls, 1)
    figures += [
        _count(row.calls),
        _time(row.time_ns),
        Figure(call_ns, f"{call_ns / 1000:,.1f}"),
        Figure(row.share, f"{row.share:.1%}"),
    ]
    return Line(row.name, row.category or OTHER, figures)


def _of_changes(result: Diff, sides: list[Side]) -> KernelTable:
    extent = "for a step" if result.by_step else "in all"
    note = f"The {result.unit} that differ in calls or time, {extent}."
    if any(change.is_collective for change in result.changes):
        note += " Collectives come last, since their time includes waiting."
    changes = sorted(result.changes, key=lambda change: change.is_collective)
    return KernelTable(
        title="change",
        note=note,
        header=["base calls", "new calls", "base ms", "new ms", "change ms"],
        lines=_within_budget(_line_of_change(change, sides) for change in changes),
        total=len(result.changes),
        command="diff",
    )


def _line_of_change(change: Change, sides: list[Side]) -> Line:
    base, new = sides
    side = new if change.new_calls else base
    main_category, *_ = side.category_shares(change.name)
    figures = [
        _count(change.base_calls),
        _count(change.new_calls),
        _time(change.base_ns),
        _time(change.new_ns),
        _time(change.delta_ns, "+"),
    ]
    return Line(change.name, main_category, figures)


def _within_budget(lines: Iterable[Line]) -> list[Line]:
    """C++ names run to kilobytes, so the page's size is bounded by bytes as well as by rows."""
    kept: list[Line] = []
    name_bytes = 0
    for line in lines:
        line.name = shorten(line.name, _LONGEST_NAME)
        name_bytes += len(escape(printable(line.name)).encode())
        if len(kept) == _MOST_ROWS or name_bytes > _MOST_NAME_BYTES:
            break
        kept.append(line)
    return kept


def _count(value: float) -> Figure:
    return Figure(value, number(value))


def _time(nanoseconds: float, sign: str = "") -> Figure:
    return Figure(nanoseconds, milliseconds(nanoseconds, sign))
