"""Find the tables in what `nsys stats` wrote: as CSV, TSV, columns or boxes, and among its messages."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from flagprof.traces.io.numbers import ALIGNED
from flagprof.traces.io.text import MAX_LINE

_HEADER = re.compile(r"(?=.*Total Time).*Time ?\(%\)|(?=.*CorrId).*Start \(\w+\)")
_LONGEST_HEADER = 4096
_HEADING = re.compile(r"(?P<name>.*?) ?(?:\((?P<unit>[^()]*)\))?")
_MESSAGE = re.compile(
    r"\s*(?:\*\* |(?:Processing|Running|Using|Generating|Exporting) |SKIPPED|NOTICE|\[\d/\d\] |[A-Z].*:\s*$)"
)
"""What nsys says between two tables."""
_NOTHING = re.compile(r'[-+=|\s,;"`]*')
_COLUMN_RULE = re.compile(r"\s*-+(?: +-+)+\s*")
_BOX = "|"
_GAP = "  "


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass
class Table:
    columns: list[str]
    """Their names, without units."""
    units: dict[str, str]
    delimiter: str
    """As `numbers` takes it."""
    rows: list[Row] = field(default_factory=list)


def tables_in(lines: Iterable[str]) -> Iterator[Table]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    table = None
    layout = _Layout("")
    for number, line in enumerate(lines, start=1):
        is_header = _HEADER.match(line[:_LONGEST_HEADER])
        if is_header or _MESSAGE.match(line):
            if table:
                yield table
            table = None
        if is_header:
            layout = _Layout(line)
            table = layout.new_table()
        elif table and _COLUMN_RULE.fullmatch(line):
            layout.take_widths(line)
        elif table and not _NOTHING.fullmatch(line):
            table.rows.append(Row(number, layout.cells(line)))
    if table:
        yield table


class _Layout:
    """How the lines under one header divide into cells."""

    def __init__(self, header: str) -> None:
        self._header = header
        self._separator = max((_BOX, ",", ";", "\t"), key=header.count)
        if self._separator not in header:
            self._separator = _GAP
        self._starts: list[int] = []
        self._width = 0

    def new_table(self) -> Table:
        headings = [_HEADING.fullmatch(cell) for cell in self.cells(self._header)]
        units = {heading["name"]: heading["unit"] or "" for heading in headings if heading}
        columns = [heading["name"] for heading in headings if heading]
        self._width = len(columns)
        return Table(columns, units, delimiter=ALIGNED if self._separator in (_BOX, _GAP) else self._separator)

    def take_widths(self, rule: str) -> None:
        """A cell may be empty or have gaps in it, so only the dashes under the header show where each begins."""
        self._starts = [dashes.start() for dashes in re.finditer("-+", rule)]

    def cells(self, line: str) -> list[str]:
        cells = [cell.strip() for cell in self._split(line)]
        while cells and not cells[-1]:
            cells.pop()
        return cells

    def _split(self, line: str) -> list[str]:
        if self._separator == _BOX:  # Only the name, which comes last, can have a bar in it.
            return line.strip().removeprefix(_BOX).removesuffix(_BOX).split(_BOX, self._width - 1)
        if self._separator != _GAP:
            return next(csv.reader([line.replace("\0", "")], delimiter=self._separator, skipinitialspace=True))
        if self._starts:
            return [line[start:end] for start, end in zip(self._starts, [*self._starts[1:], len(line)], strict=True)]
        return re.split(r"\s{2,}", line.strip())
