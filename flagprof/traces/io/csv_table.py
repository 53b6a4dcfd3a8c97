"""A profiler's CSV, also after a spreadsheet or a script has saved it again."""

from __future__ import annotations

import codecs
import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from flagprof.errors import FlagprofError
from flagprof.model.events import Info
from flagprof.traces.io.stream import Stream

_MAX_LINE = 1 << 24
_DECIMAL = re.compile(r"[-+]?\d{1,30}(?:[.,]\d{0,30})?(?:[eE][-+]?\d{1,2})?")
_GROUPED = re.compile(r"\d{1,3}(?:,\d{3})+")
_PREAMBLE = re.compile(r'[\s,;"]*(?:#|sep=|$)')


def header(head: bytes) -> list[str]:
    """The column names of a file that begins with `head`. They are nonsense where it is no CSV."""
    lines = head.decode(_encoding(head), errors="replace").splitlines()
    line = next((line for line in lines if not _PREAMBLE.match(line)), "")
    return [cell.strip('" \t') for cell in line.split(_delimiter(line))]


class Table:
    def __init__(self, path: Path, info: Info) -> None:
        self.path, self._info = path, info
        self._stream = Stream(path)
        self._head = self._stream.head()
        self.columns = header(self._head)
        self._line = 0
        self._delimiter = ","

    def rows(self, texts: Sequence[str], numbers: Sequence[str], loose: str = "") -> Iterator[list[Any]]:
        """The cells of `texts`, then those of `numbers`, with None for an absent column.

        `loose` is a column whose quotes the writer does not escape, so that it may have spilled into several cells.
        """
        text_at, number_at = ([self._index(name) for name in names] for names in (texts, numbers))
        width, loose_at = len(self.columns), self._index(loose)
        while not self.columns[width - 1] and width > 1:
            width -= 1
        cut = ""
        for cells in self._cells():
            if cut:
                raise self.error(cut)
            while len(cells) > width and not cells[-1].strip():
                cells.pop()
            if loose_at is not None and (extra := len(cells) - width) > 0:
                spilled = slice(loose_at, loose_at + extra + 1)
                cells[spilled] = [self._delimiter.join(cells[spilled])]
            if len(cells) != width:
                cut = f"line {self._line} has {len(cells)} cells, and the header has {width}"
                if len(cells) > width:
                    raise self.error(cut)
                continue
            row: list[Any] = [None if at is None else cells[at] for at in text_at]
            try:
                row += [None if at is None else int(cells[at]) for at in number_at]
            except ValueError:
                row += [None if at is None else self._number(cells[at], self.columns[at]) for at in number_at]
            yield row
        if self._stream.damage or cut:
            self._info.losses.append(f"{self.path.name} is cut off: {self._stream.damage or cut}")

    def error(self, cause: str) -> FlagprofError:
        return FlagprofError(f"{self.path} cannot be read: {cause}. Give the file as the profiler wrote it.")

    def _index(self, name: str) -> int | None:
        return self.columns.index(name) if name and name in self.columns else None

    def _cells(self) -> Iterator[list[str]]:
        """The rows, without blank ones, comments and repeats of the header."""
        csv.field_size_limit(max(csv.field_size_limit(), _MAX_LINE))  # Template kernels have very long names.
        lines = self._lines()
        first = next((line for line in lines if not _PREAMBLE.match(line)), "")
        self._delimiter = _delimiter(first)
        try:
            for cells in csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True):
                lead = cells[0].lstrip("\ufeff").strip('" ') if cells else ""
                if lead == self.columns[0] and [cell.strip() for cell in cells[1:]] == self.columns[1:]:
                    continue
                if (lead and not lead.startswith("#")) or any(cell.strip() for cell in cells[1:]):
                    yield cells
        except csv.Error as error:
            raise self.error(f"line {self._line} is not CSV ({error})") from None

    def _lines(self) -> Iterator[str]:
        texts: Iterable[str] = codecs.iterdecode(self._stream.blocks(), _encoding(self._head), "replace")
        ending = "\n" if b"\n" in self._head or b"\r" not in self._head else "\r"
        rest = ""
        for text in itertools.chain(texts, [ending]):
            *lines, rest = (rest + text).split(ending)
            if len(rest) > _MAX_LINE:
                raise self.error(f"line {self._line + 1} is over {_MAX_LINE >> 20} MiB long")
            for line in lines:
                self._line += 1
                yield line

    def _number(self, cell: str, column: str) -> int:
        text = cell.strip()
        if self._delimiter == "," and _GROUPED.fullmatch(text):
            text = text.replace(",", "")
        if re.fullmatch(r"-?[0-9]{1,20}", text):
            return int(text)
        where = f"on line {self._line}, {column} is {text[:40]!r}"
        # Beside a semicolon, 1.234 and 1,234 are each a thousand in one country and about one in another.
        if not _DECIMAL.fullmatch(text) or (self._delimiter != "," and re.fullmatch(r"\d{1,3}[.,]\d{3}", text)):
            raise self.error(f"{where}, which is not a plain number")
        value = Decimal(text.replace(",", "."))
        if (value and int(value.as_tuple().exponent) > 0) or abs(value) >= 2**53:
            raise self.error(f"{where}, which has lost digits by being saved as a floating-point number")
        return round(value)


def _encoding(head: bytes) -> str:
    return "utf-16" if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def _delimiter(line: str) -> str:
    return max(",;\t", key=line.count)
