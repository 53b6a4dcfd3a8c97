"""Tidy tables, as Parquet or CSV. Every column here is a public contract."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv
import pyarrow.parquet as pq

from flagprof.analysis.excerpt import Excerpt, Progress, RankExtent
from flagprof.model.choices import ExportTable
from flagprof.model.events import NONE, Events, Integers
from flagprof.model.step import Usage
from flagprof.model.summary import Rank, Unit
from flagprof.model.timeline import Timeline
from flagprof.model.verdicts import Completeness

_NUMBER = pa.int64()
_TEXT = pa.string()
_COLUMNS = {
    ExportTable.STEPS: {
        "rank": _NUMBER,
        "attempt": _NUMBER,
        "host": _TEXT,
        "step": _NUMBER,
        "kernels": _NUMBER,
        "kernel_ns": _NUMBER,
        "operators": _NUMBER,
        "host_ns": _NUMBER,
        "wall_ns": _NUMBER,
        "untimed_kernels": _NUMBER,
        "completeness": _TEXT,
        "reasons": _TEXT,
        "source": _TEXT,
    },
    ExportTable.KERNELS: {
        "rank": _NUMBER,
        "attempt": _NUMBER,
        "step": _NUMBER,
        "kind": _TEXT,
        "name": _TEXT,
        "category": _TEXT,
        "calls": _NUMBER,
        "time_ns": _NUMBER,
        "completeness": _TEXT,
        "source": _TEXT,
    },
    ExportTable.EVENTS: {
        "rank": _NUMBER,
        "attempt": _NUMBER,
        "step": _NUMBER,
        "kind": _TEXT,
        "name": _TEXT,
        "start_ns": _NUMBER,
        "duration_ns": _NUMBER,
        "launch_ns": _NUMBER,
        "process": _NUMBER,
        "thread": _NUMBER,
        "stream": _NUMBER,
        "correlation": _NUMBER,
        "shapes": _TEXT,
        "shift_ns": _NUMBER,
        "source": _TEXT,
    },
}
_SCHEMAS = {table: pa.schema(columns) for table, columns in _COLUMNS.items()}
_KIND_BY_UNIT = {Unit.KERNELS: "kernel", Unit.OPERATORS: "operator"}
_KIND_BY_TABLE = {"kernels": "kernel", "copies": "copy", "calls": "call", "ranges": "range", "operators": "operator"}
_ROWS_PER_PART = 1 << 16


def steps(rank: Rank) -> pa.Table:
    rows = [
        {
            "host": _valid(rank.host),
            "step": step.step,
            "kernels": step.kernels,
            "kernel_ns": step.kernel_ns,
            "operators": step.operators,
            "host_ns": step.host_ns,
            "wall_ns": step.wall_ns,
            "untimed_kernels": step.untimed_kernels,
            "completeness": step.completeness,
            "reasons": _valid("; ".join(caveat.reason for caveat in step.caveats)),
        }
        for step in rank.steps
    ]
    return _from_rows(ExportTable.STEPS, rank, rows)


def kernels(rank: Rank) -> pa.Table:
    """A row for each name in each step, and with no step for what belongs to none."""
    rows = []
    for step in rank.counted_steps:
        rows += _usage_rows(rank, step.usage, step.step, step.completeness)
    rows += _usage_rows(rank, rank.unassigned, None, rank.completeness)
    return _from_rows(ExportTable.KERNELS, rank, rows)


def events(excerpt: Excerpt, progress: Progress | None) -> Iterator[pa.Table]:
    """In parts, since a job's events do not fit in memory."""
    for extent in excerpt.in_turn(progress):
        for timeline in excerpt.timelines(extent.rank):
            yield from _events_of(extent, timeline)


def write_parquet(file: BinaryIO, table: ExportTable, parts: Iterable[pa.Table], about: dict[str, Any]) -> int:
    """Returns the number of rows. `about` goes into the file's metadata."""
    schema = _SCHEMAS[table].with_metadata({"flagprof": json.dumps(about)})
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        return _write(writer, parts)


def write_csv(file: BinaryIO, table: ExportTable, parts: Iterable[pa.Table]) -> int:
    """Returns the number of rows."""
    with csv.CSVWriter(file, _SCHEMAS[table]) as writer:
        return _write(writer, map(_without_formulas, parts))


def _usage_rows(rank: Rank, usage: Usage, step: int | None, completeness: Completeness) -> list[dict[str, Any]]:
    return [
        {
            "step": step,
            "kind": _KIND_BY_UNIT[rank.unit],
            "name": _valid(rank.names[name]),
            "category": rank.category(name),
            "calls": calls,
            "time_ns": time_ns,
            "completeness": completeness,
        }
        for name, calls, time_ns in zip(usage.name, usage.calls, usage.time_ns, strict=True)
    ]


def _events_of(extent: RankExtent, timeline: Timeline) -> Iterator[pa.Table]:
    strings = pa.array([_valid(text) for text in timeline.trace.strings], _TEXT)
    # The index NONE takes the last entry, which is that of the events in no step.
    step_numbers = np.array([*(mark.step for mark in timeline.marks), NONE], np.int64)
    launches_ns = {"kernels": timeline.kernel_launch_ns, "copies": timeline.copy_launch_ns}
    for name, step_indexes in timeline.row_steps().items():
        for first in range(0, len(step_indexes), _ROWS_PER_PART):
            part = slice(first, first + _ROWS_PER_PART)
            rows = timeline.trace.tables[name][part]
            columns = _event_columns(rows, strings, extent.shift_ns)
            columns["step"] = _known(step_numbers[step_indexes[part]])
            if name in launches_ns:  # Work on the GPU.
                columns["launch_ns"] = _known(launches_ns[name][part], extent.shift_ns)
                columns["stream"] = _known(rows["lane"])
            else:
                columns["thread"] = _known(rows["lane"])
            constants = _about_rank(extent.rank) | {"kind": _KIND_BY_TABLE[name], "shift_ns": extent.shift_ns}
            yield _from_columns(ExportTable.EVENTS, len(rows), columns, constants)


def _event_columns(rows: Events, strings: pa.Array, shift_ns: int) -> dict[str, pa.Array]:
    return {
        "name": strings.take(_known(rows["name"])),
        "start_ns": _known(rows["start_ns"], shift_ns),
        "duration_ns": pa.array(rows["duration_ns"].copy(), mask=rows["start_ns"] == NONE),
        "process": _known(rows["process"]),
        "correlation": _known(rows["link"]),
        "shapes": strings.take(_known(rows["detail"])),
    }


def _about_rank(rank: Rank) -> dict[str, Any]:
    """The columns that every table has."""
    return {"rank": rank.rank, "attempt": rank.attempt, "source": _valid(str(rank.source))}


def _from_rows(table: ExportTable, rank: Rank, rows: list[dict[str, Any]]) -> pa.Table:
    about_rank = _about_rank(rank)
    return pa.Table.from_pylist([row | about_rank for row in rows], schema=_SCHEMAS[table])


def _from_columns(table: ExportTable, count: int, columns: dict[str, pa.Array], constants: dict[str, Any]) -> pa.Table:
    """`constants` have one value for every row. A column that is in neither is null."""
    arrays = []
    for name, column_type in _COLUMNS[table].items():
        if name in columns:
            arrays.append(columns[name])
        else:
            arrays.append(pa.repeat(pa.scalar(constants.get(name), column_type), count))
    return pa.table(arrays, schema=_SCHEMAS[table])


def _write(writer: Any, parts: Iterable[pa.Table]) -> int:
    rows = 0
    for part in parts:
        writer.write_table(part)
        rows += len(part)
    return rows


def _without_formulas(table: pa.Table) -> pa.Table:
    """A spreadsheet takes a cell that begins with an apostrophe for text. Quoting the cell is not enough."""
    columns = []
    for column in table.columns:
        if column.type == _TEXT:
            column = pc.replace_substring_regex(column, r"^([=+\-@\t\r])", r"'\1", max_replacements=1)
        columns.append(column)
    return pa.table(columns, schema=table.schema)


def _known(values: Integers, shift: int = 0) -> pa.Array:
    """The values plus `shift`, with null for NONE."""
    return pa.array(values.astype(np.int64) + shift, mask=values == NONE)


def _valid(text: str | None) -> str | None:
    """Arrow holds only UTF-8, which a file's name need not be."""
    if text is None:
        return None
    return text.encode(errors="replace").decode()
