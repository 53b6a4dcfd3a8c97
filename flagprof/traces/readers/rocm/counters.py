"""Hardware counters for each dispatch, from rocprof-compute, Omniperf, rocprofv3 and hipprof."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from flagprof.errors import FlagprofError
from flagprof.model.counters import Dispatch, Key
from flagprof.model.events import Info
from flagprof.traces.io.csv_table import Table, header
from flagprof.traces.io.stream import Stream

# Each tool spells these columns in its own way.
_ID = "Dispatch_ID", "Dispatch_Id", "Index", "dispatch"
_NAME = "Kernel_Name", "KernelName", "kernel-name"
_START = "Start_Timestamp", "BeginNs"
_END = "End_Timestamp", "EndNs"
_SECONDS = ("time",)
_GRID = "Grid_Size", "grd"

_NO_COUNTER = re.compile(
    r"\w+[-_](?:id|index|size|count)|\w+_Timestamp|\w+Ns|\w+_Per_\w+|\w*_?[VvSs](?:GPR|gpr)|"
    r"GUID|[pt]id|grd|wgr|lds|scr|sig|obj|time|\w+_(?:I[Dd]|Size)|"
    r"[a-z_]+_\d+|"  # Omniperf numbers the columns that each pass repeats.
)
_NUMBER = re.compile(r"[-+]?(?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:[eE][-+]?\d{1,2})?")
_NO_VALUE = ("", "nan", "n/a", "none")
_SECOND_NS = 10**9
_MIN_ROUNDING_STEPS = 10
"""A duration between rounded timestamps is used only if it is this many times their last digit's worth."""

_TEXT_OPENER = 'kernel-name:"'
_TEXT_VALUE = re.compile(r"\s*(\S.{0,200}?)\s{2,}([-+.\deE]+)(\(.*\))?\s*")
_TEXT_NO_COUNTER = re.compile(r".* id|dispatch queue index|(?:grid|work group|shared memory|scratch) size|.gpr count")

_Wanted = Callable[[str], object]
"""Gives a true value for the name of a counter that is to be read."""


class _DispatchColumns(NamedTuple):
    """The names of the columns that describe a dispatch. One that the file lacks is the empty string."""

    id: str
    name: str
    start: str
    end: str
    seconds: str
    grid: str


def holds_counters(path: Path) -> bool:
    head = Stream(path).head()
    if _is_hipprof_text(head):
        return True
    columns = set(header(head))
    # A kernel trace of rocprofv3's has ids and names too, and spells the id in its own way.
    is_trace = "Dispatch_Id" in columns and ("Kind" in columns or "Grid_Size_X" in columns)
    return bool(columns & set(_ID) and columns & set(_NAME)) and not is_trace


def read_counters(path: Path, info: Info, wanted: _Wanted) -> dict[Key, Dispatch]:
    """A counter that repeats across passes keeps its first value."""
    if _is_hipprof_text(Stream(path).head()):
        return {(dispatch.id, dispatch.name): dispatch for dispatch in _read_hipprof_text(path)}
    reader = _TableReader(Table(path, info))
    if "Counter_Name" in reader.table.columns:
        reader.read_long(wanted)
    else:
        reader.read_wide(wanted)
    return reader.dispatches


def read_durations(path: Path, info: Info) -> dict[Key, int]:
    """Each dispatch's duration in nanoseconds, from a kernel trace that rocprofv3 wrote as CSV."""
    table = Table(path, info)
    if not {"Dispatch_Id", "Kernel_Name", "Start_Timestamp", "End_Timestamp"} <= set(table.columns):
        raise FlagprofError(
            f"{path} is no kernel trace with dispatch ids. "
            "Give the *_kernel_trace.csv of rocprofv3 --kernel-trace --output-format csv, from ROCm 6.3 or newer."
        )
    rows = table.rows(["Kernel_Name"], ["Dispatch_Id", "Start_Timestamp", "End_Timestamp"], loose="Kernel_Name")
    return {(number, name.removesuffix(".kd")): end - start for name, number, start, end in rows if end > start}


class _TableReader:
    """Gathers the rows of one CSV into dispatches."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.dispatches: dict[Key, Dispatch] = {}
        self._columns = _DispatchColumns(*map(self._column, (_ID, _NAME, _START, _END, _SECONDS, _GRID)))
        if not (self._columns.id and self._columns.name):
            raise table.error("it has no column for the dispatch's id or for the kernel's name")

    def read_long(self, wanted: _Wanted) -> None:
        """Read a table with one row for each counter of each dispatch."""
        for dispatch, (counter, cell) in self._rows(["Counter_Name", "Counter_Value"]):
            if not wanted(counter):
                continue
            value = self._decimal(cell, counter)
            if value is not None:
                dispatch.counters.setdefault(counter, float(value))

    def read_wide(self, wanted: _Wanted) -> None:
        """Read a table with one column for each counter. A counter's instances, as in `NAME[3]`, are added up."""
        columns = [
            column
            for column in self.table.columns
            if column not in self._columns and not _NO_COUNTER.fullmatch(column) and wanted(column)
        ]
        counters = [column.partition("[")[0] for column in columns]
        for dispatch, cells in self._rows(columns):
            for counter, total in self._totals(zip(counters, cells, strict=True)).items():
                dispatch.counters.setdefault(counter, total)

    def _totals(self, cells: Iterable[tuple[str, str]]) -> dict[str, float]:
        totals: dict[str, float] = {}
        for counter, cell in cells:
            value = self._decimal(cell, counter)
            if value is not None:
                totals[counter] = totals.get(counter, 0) + float(value)
        return totals

    def _rows(self, value_columns: list[str]) -> Iterator[tuple[Dispatch, list[Any]]]:
        """Each row's dispatch, which gets the row's times, and its cells in `value_columns`."""
        columns = self._columns
        rows = self.table.rows([*columns, *value_columns], [], loose=columns.name)
        for id_cell, name, start, end, seconds, grid, *cells in rows:
            number = self._decimal(id_cell, columns.id)
            if number is None:
                if not (name or any(cells)):  # Where a filter matched nothing, Omniperf still adds every row's times.
                    continue
                raise self.table.error(f"a row has no {columns.id}")
            key = int(number), name.removesuffix(" [clone .kd]").removesuffix(" (.kd)").removesuffix(".kd")
            if key not in self.dispatches:
                self.dispatches[key] = Dispatch(*key, grid=grid)
            dispatch = self.dispatches[key]
            if span := self._span(start, end, seconds):
                dispatch.spans.add(span)
            yield dispatch, cells

    def _span(self, start: str | None, end: str | None, seconds: str | None) -> tuple[Decimal, Decimal] | None:
        """A row's start and end in nanoseconds. Where it gives a duration, that counts from 0."""
        start_ns = self._decimal(start, self._columns.start)
        end_ns = self._decimal(end, self._columns.end)
        duration_s = self._decimal(seconds, self._columns.seconds)
        if duration_s is not None:
            start_ns = Decimal(0)
            end_ns = duration_s * _SECOND_NS
        if start_ns is None or end_ns is None or end_ns <= start_ns or _is_too_coarse(start_ns, end_ns):
            return None
        return start_ns, end_ns

    def _column(self, spellings: tuple[str, ...]) -> str:
        return next((name for name in spellings if name in self.table.columns), "")

    def _decimal(self, cell: str | None, column: str) -> Decimal | None:
        text = (cell or "").strip()
        if _NUMBER.fullmatch(text):
            return Decimal(text)
        if text.lower() in _NO_VALUE:
            return None
        raise self.table.error(f"{column} is {text[:40]!r}, which is not a plain number")


def _is_too_coarse(start: Decimal, end: Decimal) -> bool:
    """A spreadsheet saves timestamps as in 8.1097E+14, and their difference is then all rounding."""
    if not start or not end:
        return False
    exponent = min(int(start.as_tuple().exponent), int(end.as_tuple().exponent))
    return exponent > 0 and (end - start).scaleb(-exponent) < _MIN_ROUNDING_STEPS


def _is_hipprof_text(head: bytes) -> bool:
    return head.lstrip().startswith(_TEXT_OPENER.encode())


def _read_hipprof_text(path: Path) -> Iterator[Dispatch]:
    """hipprof's `pmc_results_*.txt` has a block for each dispatch: its name, then a label and a value on each line."""
    _before, *blocks = Stream(path).whole().decode(errors="replace").split(_TEXT_OPENER)
    for position, block in enumerate(blocks):
        name, *lines = block.splitlines() or [""]
        dispatch = Dispatch(position, name.rstrip().removesuffix('"'))
        for match in filter(None, map(_TEXT_VALUE.fullmatch, lines)):
            label, value, unit = match.groups("")
            if not _NUMBER.fullmatch(value) or _TEXT_NO_COUNTER.fullmatch(label):
                continue
            if label == "kernel dispatch index":
                dispatch.id = int(Decimal(value))
            elif label != "kernel time":
                dispatch.counters[f"{label} {unit}".strip()] = float(value)
            elif Decimal(value) > 0:
                dispatch.spans.add((Decimal(0), Decimal(value) * _SECOND_NS))
        yield dispatch
