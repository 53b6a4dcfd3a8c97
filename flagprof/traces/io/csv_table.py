"""A profiler's CSV, also after a spreadsheet or a script has saved it again."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from flagprof.errors import FlagprofError
from flagprof.model.events import Info
from flagprof.traces.io import numbers
from flagprof.traces.io.stream import Stream
from flagprof.traces.io.text import MAX_LINE, first_lines, lines_of, unreadable

_PREAMBLE = re.compile(r'[\s,;"]*(?:#|sep=|$)')
"""A line before the header: a comment, Excel's `sep=`, or one with no content."""
_PADDING = '" \ufeff'
"""What may surround a first cell. In files that were concatenated, each part may begin with U+FEFF."""


def header(head: bytes) -> list[str]:
    """The column names of a file that begins with `head`. They are nonsense where it is no CSV."""
    line = _header_line(first_lines(head))
    return [cell.strip('" \t') for cell in line.split(_delimiter(line))]


class Table:
    """One CSV file. Where it is cut off, the rows so far are kept and `info` gets a loss."""

    def __init__(self, path: Path, info: Info) -> None:
        self.path = path
        self._info = info
        self._stream = Stream(path)
        self.columns = header(self._stream.head())
        self._line_number = 0
        self._delimiter = ","

    def rows(self, texts: Sequence[str], numbers: Sequence[str], loose: str = "") -> Iterator[list[Any]]:
        """For each row, the cells of the columns `texts`, then the integers of `numbers`. An absent column gives None.

        `loose` is a column whose quotes the writer does not escape, so that it may have spilled into several cells.
        """
        text_indexes = [self._index(name) for name in texts]
        number_indexes = [self._index(name) for name in numbers]
        width = self._width()
        short_line = ""
        for cells in self._cells():
            if short_line:  # Only the last line can have been cut off.
                raise self.error(short_line)
            if len(cells) > width:
                self._narrow(cells, width, self._index(loose))
            if len(cells) < width:
                short_line = self._wrong_width(cells, width)
                continue
            row: list[Any] = [None if index is None else cells[index] for index in text_indexes]
            try:
                row += [None if index is None else int(cells[index]) for index in number_indexes]
            except ValueError:
                row += [self._respelled_number(cells, index) for index in number_indexes]
            yield row
        if cause := self._stream.damage or short_line:
            self._info.losses.append(f"{self.path.name} is cut off: {cause}")

    def nanoseconds(self, column: str, text: str, unit_ns: int) -> int:
        """The time in a cell of the row that was given last."""
        try:
            return numbers.nanoseconds(text, self._delimiter, unit_ns)
        except numbers.NumberError as error:
            raise self._bad_number(column, text, error) from None

    def error(self, cause: str) -> FlagprofError:
        return unreadable(self._stream, cause)

    def _index(self, name: str) -> int | None:
        if name and name in self.columns:
            return self.columns.index(name)
        return None

    def _width(self) -> int:
        """How many columns there are, without nameless ones at the end."""
        width = len(self.columns)
        while width > 1 and not self.columns[width - 1]:
            width -= 1
        return width

    def _narrow(self, cells: list[str], width: int, loose_index: int | None) -> None:
        """Bring a row down to `width` cells: drop blank ones from its end, and join those of the loose column."""
        while len(cells) > width and not cells[-1].strip():
            cells.pop()
        extra = len(cells) - width
        if not extra:
            return
        if loose_index is None:
            raise self.error(self._wrong_width(cells, width))
        spilled = slice(loose_index, loose_index + extra + 1)
        cells[spilled] = [self._delimiter.join(cells[spilled])]

    def _wrong_width(self, cells: list[str], width: int) -> str:
        return f"line {self._line_number} has {len(cells)} cells, and the header has {width}"

    def _cells(self) -> Iterator[list[str]]:
        """The rows, without blank ones, comments and repeats of the header."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))  # Template kernels have very long names.
        lines = self._lines()
        self._delimiter = _delimiter(_header_line(lines))
        first_column, *other_columns = self.columns
        try:
            for cells in csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True):
                if not cells:
                    continue
                first = cells[0].strip(_PADDING)
                if first == first_column and [cell.strip() for cell in cells[1:]] == other_columns:
                    continue
                if (first and not first.startswith("#")) or any(cell.strip() for cell in cells[1:]):
                    yield cells
        except csv.Error as error:
            raise self.error(f"line {self._line_number} is not CSV ({error})") from None

    def _lines(self) -> Iterator[str]:
        for line in lines_of(self._stream):
            self._line_number += 1
            yield line

    def _respelled_number(self, cells: list[str], index: int | None) -> int | None:
        if index is None:
            return None
        try:
            return numbers.integer(cells[index], self._delimiter)
        except numbers.NumberError as error:
            raise self._bad_number(self.columns[index], cells[index], error) from None

    def _bad_number(self, column: str, text: str, error: numbers.NumberError) -> FlagprofError:
        return self.error(f"on line {self._line_number}, {column} is {text.strip()[:40]!r}, which {error}")


def _header_line(lines: Iterable[str]) -> str:
    return next((line for line in lines if not _PREAMBLE.match(line)), "")


def _delimiter(header_line: str) -> str:
    return max(",;\t", key=header_line.count)
