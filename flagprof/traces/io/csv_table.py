"""A profiler's CSV, also after a spreadsheet or a script has saved it again."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import webencodings

from flagprof.errors import FlagprofError
from flagprof.model.events import Info
from flagprof.traces.io.stream import Stream

_MAX_LINE = 1 << 24
_PREAMBLE = re.compile(r'[\s,;"]*(?:#|sep=|$)')
"""A line before the header: a comment, Excel's `sep=`, or one with no content."""
_PADDING = '" \ufeff'
"""What may surround a first cell. In files that were concatenated, each part may begin with U+FEFF."""

_INTEGER = re.compile(r"-?[0-9]{1,20}")
_DECIMAL = re.compile(r"[-+]?\d{1,30}(?:[.,]\d{0,30})?(?:[eE][-+]?\d{1,2})?")
_WITH_THOUSANDS_COMMAS = re.compile(r"\d{1,3}(?:,\d{3})+")
_AMBIGUOUS = re.compile(r"\d{1,3}[.,]\d{3}")
"""Beside a semicolon, 1.234 and 1,234 are each a thousand in one country and about one in another."""
_EXACT_FLOAT_LIMIT = 2**53


def header(head: bytes) -> list[str]:
    """The column names of a file that begins with `head`. They are nonsense where it is no CSV."""
    text, _encoding = webencodings.decode(head, "utf-8")
    line = _header_line(text.splitlines())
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

    def error(self, cause: str) -> FlagprofError:
        return FlagprofError(f"{self.path} cannot be read: {cause}. Give the file as the profiler wrote it.")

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
        csv.field_size_limit(max(csv.field_size_limit(), _MAX_LINE))  # Template kernels have very long names.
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
        texts, _encoding = webencodings.iter_decode(self._stream.blocks(), "utf-8")
        newlines = io.IncrementalNewlineDecoder(None, translate=True)
        unfinished = ""
        for text in texts:
            *lines, unfinished = (unfinished + newlines.decode(text)).split("\n")
            if len(unfinished) > _MAX_LINE:
                raise self.error(f"line {self._line_number + 1} is over {_MAX_LINE >> 20} MiB long")
            for line in lines:
                self._line_number += 1
                yield line
        self._line_number += 1
        yield unfinished

    def _respelled_number(self, cells: list[str], index: int | None) -> int | None:
        """An integer that a spreadsheet may have saved as in `1,234` or `2.0e+00`."""
        if index is None:
            return None
        text = cells[index].strip()
        if self._delimiter == "," and _WITH_THOUSANDS_COMMAS.fullmatch(text):
            text = text.replace(",", "")
        if _INTEGER.fullmatch(text):
            return int(text)
        where = f"on line {self._line_number}, {self.columns[index]} is {text[:40]!r}"
        is_ambiguous = self._delimiter != "," and _AMBIGUOUS.fullmatch(text)
        if is_ambiguous or not _DECIMAL.fullmatch(text):
            raise self.error(f"{where}, which is not a plain number")
        value = Decimal(text.replace(",", "."))
        lacks_last_digits = value != 0 and int(value.as_tuple().exponent) > 0
        if lacks_last_digits or abs(value) >= _EXACT_FLOAT_LIMIT:
            raise self.error(f"{where}, which has lost digits by being saved as a floating-point number")
        return round(value)


def _header_line(lines: Iterable[str]) -> str:
    return next((line for line in lines if not _PREAMBLE.match(line)), "")


def _delimiter(header_line: str) -> str:
    return max(",;\t", key=header_line.count)
