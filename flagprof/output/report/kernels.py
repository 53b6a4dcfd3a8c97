"""The tables of kernels, or of operators where there is no GPU."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from markupsafe import escape

from flagprof.analysis.diff.compare import Diff
from flagprof.errors import printable
from flagprof.model.categories import Rules, categorise
from flagprof.output.report.side import Side
from flagprof.output.text import milliseconds, number, shorten

_MOST_ROWS = 1500
_MOST_NAME_BYTES = 700_000
_LONGEST_NAME = 10_000


@dataclass
class Line:
    name: str
    category: str
    figures: list[tuple[float, str]]
    """Each as it is sorted and as it is shown."""


@dataclass
class Table:
    title: str
    note: str
    header: list[str]
    lines: list[Line]
    total: int


def tables(sides: list[Side], result: Diff | None, rules: Rules) -> list[Table]:
    found = [_of_changes(result, rules)] if result and result.changes and result.same_vendor else []
    return found + [_of_side(side) for side in sides if side.profile.rows]


def _of_side(side: Side) -> Table:
    profile = side.profile
    per_step = ["calls a step", "ms a step"] * bool(profile.steps)
    lines = (
        Line(
            row.name,
            row.category,
            [
                *([_count(row.calls_per_step or 0), _time(row.time_ns_per_step or 0)] if per_step else ()),
                _count(row.calls),
                _time(row.time_ns),
                (row.time_ns / max(row.calls, 1), f"{row.time_ns / max(row.calls, 1) / 1000:,.1f}"),
                (row.share, f"{row.share:.1%}"),
            ],
        )
        for row in profile.rows
    )
    note = "Totals are over all ranks, and include what lies in no step."
    note += " An operator's time leaves out the operators inside it." * (profile.unit == "operators")
    header = [*per_step, "calls", "ms in all", "µs a call", "share"]
    return Table(side.title, note, header, _within_budget(lines), len(profile.rows))


def _of_changes(result: Diff, rules: Rules) -> Table:
    lines = (
        Line(
            change.name,
            categorise(change.name, rules),
            [
                _count(change.base_calls),
                _count(change.new_calls),
                _time(change.base_ns),
                _time(change.new_ns),
                _time(change.new_ns - change.base_ns, "+"),
            ],
        )
        for change in result.changes
    )
    note = f"The {result.unit} that differ in calls or time, {'for a step' if result.by_step else 'in all'}."
    header = ["base calls", "new calls", "base ms", "new ms", "change ms"]
    return Table("change", note, header, _within_budget(lines), len(result.changes))


def _within_budget(lines: Iterable[Line]) -> list[Line]:
    """C++ names run to kilobytes, so the page's size is bounded by bytes as well as by rows."""
    kept: list[Line] = []
    size = 0
    for line in lines:
        line.name = shorten(line.name, _LONGEST_NAME)
        size += len(escape(printable(line.name)).encode())
        if len(kept) == _MOST_ROWS or size > _MOST_NAME_BYTES:
            break
        kept.append(line)
    return kept


def _count(value: float) -> tuple[float, str]:
    return value, number(value)


def _time(nanoseconds: float, sign: str = "") -> tuple[float, str]:
    return nanoseconds, milliseconds(nanoseconds, sign)
