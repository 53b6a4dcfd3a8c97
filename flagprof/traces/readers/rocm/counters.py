"""Hardware counters for each dispatch, from rocprof-compute, Omniperf, rocprofv3 and hipprof."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path

from flagprof.errors import FlagprofError
from flagprof.model.counters import Dispatch, Key
from flagprof.model.events import Info
from flagprof.traces.io.csv_table import Table, header
from flagprof.traces.io.stream import Stream

_ID = "Dispatch_ID", "Dispatch_Id", "Index", "dispatch"
_NAME = "Kernel_Name", "KernelName", "kernel-name"
_START, _END = ("Start_Timestamp", "BeginNs"), ("End_Timestamp", "EndNs")
_NO_COUNTER = re.compile(
    r"\w+[-_](?:id|index|size|count)|\w+_Timestamp|\w+Ns|\w+_Per_\w+|\w*_?[VvSs](?:GPR|gpr)|"
    r"GUID|[pt]id|grd|wgr|lds|scr|sig|obj|time|\w+_(?:I[Dd]|Size)|"
    r"[a-z_]+_\d+|"  # Omniperf numbers the columns that each pass repeats.
)
_NUMBER = re.compile(r"[-+]?(?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:[eE][-+]?\d{1,2})?")
_TEXT_OPENER = 'kernel-name:"'
_TEXT_VALUE = re.compile(r"\s*(\S.{0,200}?)\s{2,}([-+.\deE]+)(\(.*\))?\s*")
_TEXT_NO_COUNTER = re.compile(r".* id|dispatch queue index|(?:grid|work group|shared memory|scratch) size|.gpr count")


def holds_counters(path: Path) -> bool:
    head = Stream(path).head()
    columns = set(header(head))
    if head.lstrip().startswith(_TEXT_OPENER.encode()):
        return True
    # A kernel trace of rocprofv3's has ids and names too, and spells the id in its own way.
    is_trace = "Dispatch_Id" in columns and ("Kind" in columns or "Grid_Size_X" in columns)
    return bool(columns & set(_ID) and columns & set(_NAME)) and not is_trace


def read_counters(path: Path, info: Info, wanted: Callable[[str], object]) -> dict[Key, Dispatch]:
    """A counter that repeats across passes keeps its first value. Instances, as in `NAME[3]`, are added up."""
    if Stream(path).head().lstrip().startswith(_TEXT_OPENER.encode()):
        return {(each.id, each.name): each for each in _text(path)}
    table = Table(path, info)
    keys = [_column(table, names) for names in (_ID, _NAME, _START, _END, ("time",), ("Grid_Size", "grd"))]
    if not (keys[0] and keys[1]):
        raise table.error("it has no column for the dispatch's id or for the kernel's name")
    is_long = "Counter_Name" in table.columns
    wide = [name for name in table.columns if name not in keys and not _NO_COUNTER.fullmatch(name) and wanted(name)]
    columns = ["Counter_Name", "Counter_Value"] if is_long else wide
    totals = [name.partition("[")[0] for name in columns]
    found: dict[Key, Dispatch] = {}
    for number, name, start, end, seconds, grid, *cells in table.rows([*keys, *columns], [], loose=keys[1]):
        if (index := _decimal(table, number, keys[0])) is None:
            if not (name or any(cells)):  # Where a filter matched nothing, Omniperf still adds every dispatch's times.
                continue
            raise table.error(f"a row has no {keys[0]}")
        key = int(index), name.removesuffix(" [clone .kd]").removesuffix(" (.kd)").removesuffix(".kd")
        dispatch = found.get(key) or found.setdefault(key, Dispatch(*key, grid=grid))
        first, last = _decimal(table, start, keys[2]), _decimal(table, end, keys[3])
        if first and last and _too_coarse(first, last):
            first = last = None
        if (length := _decimal(table, seconds, "time")) is not None:
            first, last = Decimal(0), length * 10**9
        if first is not None and last is not None and last > first:
            dispatch.spans.add((first, last))
        row: dict[str, float] = {}
        for counter, cell in [cells][: bool(wanted(cells[0]))] if is_long else zip(totals, cells, strict=True):
            if (value := _decimal(table, cell, counter)) is not None:
                row[counter] = row.get(counter, 0) + float(value)
        for counter, total in row.items():
            dispatch.counters.setdefault(counter, total)
    return found


def read_durations(path: Path, info: Info) -> dict[Key, int]:
    """From a kernel trace that rocprofv3 wrote as CSV."""
    table = Table(path, info)
    if not {"Dispatch_Id", "Kernel_Name", "Start_Timestamp", "End_Timestamp"} <= set(table.columns):
        raise FlagprofError(
            f"{path} is no kernel trace with dispatch ids. "
            "Give the *_kernel_trace.csv of rocprofv3 --kernel-trace --output-format csv, from ROCm 6.3 or newer."
        )
    rows = table.rows(["Kernel_Name"], ["Dispatch_Id", "Start_Timestamp", "End_Timestamp"], loose="Kernel_Name")
    return {(number, name.removesuffix(".kd")): end - start for name, number, start, end in rows if end > start}


def _too_coarse(first: Decimal, last: Decimal) -> bool:
    """A spreadsheet saves timestamps as in 8.1097E+14, and their difference is then all rounding."""
    exponent = min(int(each.as_tuple().exponent) for each in (first, last))
    return exponent > 0 and (last - first).scaleb(-exponent) < 10


def _column(table: Table, names: tuple[str, ...]) -> str:
    return next((name for name in names if name in table.columns), "")


def _decimal(table: Table, cell: str | None, column: str) -> Decimal | None:
    text = (cell or "").strip()
    if _NUMBER.fullmatch(text):
        return Decimal(text)
    if text.lower() in ("", "nan", "n/a", "none"):
        return None
    raise table.error(f"{column} is {text[:40]!r}, which is not a plain number")


def _text(path: Path) -> Iterator[Dispatch]:
    """hipprof's `pmc_results_*.txt`."""
    blocks = b"".join(Stream(path).blocks()).decode(errors="replace").split(_TEXT_OPENER)[1:]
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
                dispatch.spans.add((Decimal(0), Decimal(value) * 10**9))
        yield dispatch
