"""The kernel tables of `nsys stats`, as totals for each name."""

from __future__ import annotations

from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from flagprof.model.events import Info, Total, Trace
from flagprof.traces.io import numbers
from flagprof.traces.io.stream import Stream
from flagprof.traces.io.text import first_lines, lines_of, unreadable
from flagprof.traces.problems import OtherOutputError, no_data
from flagprof.traces.readers.nsys.stats_tables import Row, Table, tables_in

_UNITS_NS = {"": 1, "ns": 1, "us": 10**3, "µs": 10**3, "μs": 10**3, "ms": 10**6, "s": 10**9, "sec": 10**9}
_SUMMARY_COLUMNS = {"Time", "Total Time", "Instances"}
_STATISTICS = {"Avg", "Med", "Min", "Max", "StdDev", "Average", "Minimum", "Maximum", "GridXYZ", "BlockXYZ", ""}
_KERNEL_CATEGORY = "CUDA_KERNEL"
_COPY_PREFIX = "[CUDA mem"
_ELLIPSIS = "\u2026"


class _Entry(NamedTuple):
    name: str
    calls: int
    time_ns: int
    is_kernel: bool
    percent: Decimal | None


def recognises(path: Path, head: bytes) -> bool:
    """Output with several tables may have its kernels' far down, so any of nsys's tables will do."""
    return next(tables_in(first_lines(head)), None) is not None


def read(path: Path) -> Trace:
    stream = Stream(path)
    info = Info("nsys", gpu_traced=True)
    tables = list(tables_in(lines_of(stream)))
    if stream.damage:
        info.losses.append(stream.damage)
    kinds = [_kind(table) for table in tables]
    best = min((kind for kind in kinds if kind is not None), default=None)
    if best is None:
        raise OtherOutputError(
            f"{path} is output of `nsys stats` with no table of kernels that flagprof knows. Give the .nsys-rep or "
            "the .sqlite that it was made from, or the table of `nsys stats --report cuda_gpu_kern_sum`."
        )
    table, *alike = (table for table, kind in zip(tables, kinds, strict=True) if kind == best)
    if alike:
        raise unreadable(stream, f"it holds {len(alike) + 1} tables of kernels, which may or may not be of one run")
    entries = list(_entries(table, stream, info))
    _check_shares(entries, info)
    totals: dict[str, Total] = {}
    for entry in entries:
        if entry.is_kernel:
            total = totals.setdefault(entry.name, Total(entry.name, 0, 0))
            total.calls += entry.calls
            total.time_ns += entry.time_ns
    if not totals:
        raise no_data(path, info, "its table lists no kernel", "Record it again with --trace=cuda")
    if any(name.endswith(_ELLIPSIS) for name in totals):
        info.warnings.append("nsys cut long names short, and kernels that begin alike share a row. Use --format csv.")
    info.totals = list(totals.values())
    return Trace(info, [])


def _kind(table: Table) -> int | None:
    """Of the tables that list kernels, the one with the lowest number is read. None for any other."""
    columns = set(table.columns)
    if columns >= {"Start", "Duration", "CorrId", "Strm", "Name"}:
        return 3
    if not columns >= _SUMMARY_COLUMNS:
        return None
    others = columns - _SUMMARY_COLUMNS - _STATISTICS
    if others == {"Name"}:
        return 1 if "GridXYZ" in columns else 0
    return 2 if others == {"Category", "Operation"} else None


def _entries(table: Table, stream: Stream, info: Info) -> Iterator[_Entry]:
    time_column = "Total Time" if "Total Time" in table.columns else "Duration"
    unit = table.units[time_column]
    if unit not in _UNITS_NS:
        raise unreadable(stream, f"its times are in {unit[:20]!r}, which is no unit that flagprof knows")
    if _UNITS_NS[unit] == 10**9:
        info.warnings.append("Its times are in seconds, so short kernels have been rounded away. Use --timeunit nsec.")
    for row in table.rows:
        if len(row.cells) == len(table.columns):
            try:
                yield _entry(table, row, time_column)
            except numbers.NumberError as error:
                raise unreadable(stream, f"line {row.line} has a figure which {error}") from None
        elif row is table.rows[-1] and len(row.cells) < len(table.columns):
            info.losses.append(f"the table is cut off in line {row.line}")
        else:
            cause = f"line {row.line} has {len(row.cells)} cells, and the header has {len(table.columns)}"
            raise unreadable(stream, cause)


def _entry(table: Table, row: Row, time_column: str) -> _Entry:
    cells = dict(zip(table.columns, row.cells, strict=True))
    name = cells.get("Name") or cells.get("Operation", "")
    calls = numbers.integer(cells.get("Instances", "1"), table.delimiter)
    if not 0 <= calls < 2**62:
        raise numbers.NumberError("is no possible count")
    return _Entry(
        name=name,
        calls=calls,
        time_ns=numbers.nanoseconds(cells[time_column], table.delimiter, _UNITS_NS[table.units[time_column]]),
        is_kernel=cells.get("Category", _KERNEL_CATEGORY) == _KERNEL_CATEGORY and not name.startswith(_COPY_PREFIX),
        percent=numbers.decimal(cells["Time"].rstrip("% "), table.delimiter) if "Time" in cells else None,
    )


def _check_shares(entries: list[_Entry], info: Info) -> None:
    """Where rows are missing, the longest has a larger share of those that are left than nsys gave it."""
    percents = [entry.percent for entry in entries if entry.percent is not None]
    all_ns = sum(entry.time_ns for entry in entries)
    if not percents or not all_ns:
        return
    rounding = Decimal("0.1") if any(percent % 1 for percent in percents) else Decimal(1)
    share = Decimal(100 * max(entry.time_ns for entry in entries)) / all_ns
    if sum(percents) < 100 and share > max(percents) + rounding:
        info.losses.append(f"rows are missing from the table, whose shares add up to {sum(percents)}%")
