"""The tables of kernels, or of operators where there is no GPU."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from markupsafe import escape

from flagprof.analysis.diff.changes import Change
from flagprof.analysis.diff.compare import Diff
from flagprof.analysis.diff.names import CommonNames
from flagprof.analysis.flat import Row
from flagprof.analysis.roofline import selection
from flagprof.analysis.roofline.model import Roofline
from flagprof.errors import printable
from flagprof.model.categories import OTHER, categorise
from flagprof.model.summary import NO_OPERATOR
from flagprof.output.report.side import Side
from flagprof.output.text import milliseconds, number, shorten

_MOST_ROWS = 1500
_MOST_NAME_BYTES = 700_000
_SHARE_IN_A_DIFF = 0.4
"""Of those two, for each of its three tables."""
_LONGEST_WORDS = 200
_OTHER_WORDS = {
    "gemm": "matmul matrix product",
    "attention": "sdpa",
    "communication": "collective",
    "copies": "memcpy memset",
    "norm": "normalisation normalization",
}
"""What else people call a category, for the search."""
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
    words: str = ""
    """What else the search finds it by: the operators that launched it, and other words for its category."""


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
    side: int | None = None
    """The position of the run that it lists. None for the changes."""

    @property
    def widest(self) -> int:
        """The characters of the longest figure."""
        return max((len(figure.text) for line in self.lines for figure in line.figures), default=1)

    @cached_property
    def row_of(self) -> dict[str, int]:
        return {line.name: index for index, line in enumerate(self.lines)}

    def rows_of(self, names: list[str]) -> list[int]:
        """Those of the names that are listed."""
        listed = (shorten(name, _LONGEST_NAME) for name in names)
        return [self.row_of[name] for name in listed if name in self.row_of]


def tables(sides: list[Side], result: Diff | None) -> list[KernelTable]:
    operators = _operators(sides)
    share = _SHARE_IN_A_DIFF if result else 1
    found = []
    if result and result.changes and result.same_vendor:
        found.append(_of_changes(result, sides, operators))
    found += [_of_side(side, index, operators, share) for index, side in enumerate(sides) if side.profile.rows]
    return found


def of_counters(roofline: Roofline, title: str, side: int, sides: int) -> KernelTable:
    """The dispatches, summed by kernel."""
    points = sorted(selection.by_kernel(roofline.points), key=lambda point: -(point.duration_ns or 0))
    lines = (
        Line(point.name, categorise(point.name), [_count(point.calls), _time(point.duration_ns)]) for point in points
    )
    kept = _within_budget(lines, _Operators({}), 1 / sides)
    note = "The dispatches, summed by kernel."
    return KernelTable(title, note, ["calls", "ms in all"], kept, len(points), "roofline --by-kernel", side)


class _Operators:
    """The operators that launched each kernel, found by either its own name or the one that a diff gives it."""

    def __init__(self, by_kernel: dict[str, set[str]]) -> None:
        self._common_names = CommonNames(same_profiler=True)
        self._by_name: defaultdict[str, set[str]] = defaultdict(set)
        for kernel, operators in by_kernel.items():
            self._by_name[self._common_names[kernel]] |= operators - {NO_OPERATOR}

    def of(self, kernel: str) -> list[str]:
        return sorted(self._by_name[self._common_names[kernel]])


def _operators(sides: list[Side]) -> _Operators:
    by_kernel: defaultdict[str, set[str]] = defaultdict(set)
    for rank in (rank for side in sides for rank in side.compared.ranks):
        for launched in rank.launched:
            by_kernel[rank.names[launched.kernel]].add(rank.names[launched.operator])
    return _Operators(by_kernel)


def _of_side(side: Side, index: int, operators: _Operators, share: float) -> KernelTable:
    profile = side.profile
    ranks = "all ranks" if side.compared is side.run else "the ranks that both sides have"
    note = f"Totals are over {ranks}, and include what lies in no step."
    if not side.is_on_gpu:
        note += " An operator's time leaves out the operators inside it."
    header = ["calls", "ms in all", "µs a call", "share"]
    if profile.steps:
        header = ["calls a step", "ms a step", *header]
    lines = _within_budget(map(_line_of_row, profile.rows), operators, share)
    return KernelTable(side.title, note, header, lines, total=len(profile.rows), command="kernels", side=index)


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


def _of_changes(result: Diff, sides: list[Side], operators: _Operators) -> KernelTable:
    extent = "for a step" if result.by_step else "in all"
    note = f"The {result.unit} that differ in calls or time, {extent}."
    if any(change.is_collective for change in result.changes):
        note += " Collectives come last, since their time includes waiting."
    changes = sorted(result.changes, key=lambda change: change.is_collective)
    return KernelTable(
        title="change",
        note=note,
        header=["base calls", "new calls", "base ms", "new ms", "change ms"],
        lines=_within_budget((_line_of_change(change, sides) for change in changes), operators, _SHARE_IN_A_DIFF),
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


def _within_budget(lines: Iterable[Line], operators: _Operators, share: float) -> list[Line]:
    """C++ names run to kilobytes, so the page's size is bounded by bytes as well as by rows."""
    kept: list[Line] = []
    name_bytes = 0
    for line in lines:
        words = [_OTHER_WORDS.get(line.category, ""), *operators.of(line.name)]
        line.words = " ".join(words).strip()[:_LONGEST_WORDS]
        line.name = shorten(line.name, _LONGEST_NAME)
        name_bytes += len(escape(printable(line.name + line.words)).encode())
        if len(kept) >= share * _MOST_ROWS or name_bytes > share * _MOST_NAME_BYTES:
            break
        kept.append(line)
    return kept


def _count(value: float) -> Figure:
    return Figure(value, number(value))


def _time(nanoseconds: float | None, sign: str = "") -> Figure:
    return Figure(nanoseconds or 0, milliseconds(nanoseconds, sign))
