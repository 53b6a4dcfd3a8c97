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

from flagprof.analysis.excerpt import RankExtent
from flagprof.model.categories import categorise
from flagprof.model.events import NONE, Integers
from flagprof.model.summary import Rank
from flagprof.model.timeline import Timeline

_TEXT = {"host", "source", "completeness", "reasons", "kind", "name", "category", "shapes"}
_KINDS = {"kernels": "kernel", "copies": "copy", "calls": "call", "ranges": "range", "operators": "operator"}
_OF_STEP = ("step", "kernels", "kernel_ns", "operators", "host_ns", "wall_ns", "untimed_kernels", "completeness")
_COLUMNS = {
    "steps": f"rank attempt host {' '.join(_OF_STEP)} reasons source",
    "kernels": "rank attempt step kind name category calls time_ns completeness source",
    "events": "rank attempt step kind name start_ns duration_ns launch_ns process thread stream correlation shapes "
    "shift_ns source",
}
SCHEMAS = {
    table: pa.schema([(name, pa.string() if name in _TEXT else pa.int64()) for name in names.split()])
    for table, names in _COLUMNS.items()
}
_CHUNK = 1 << 16


def steps(rank: Rank) -> pa.Table:
    columns = {name: [getattr(step, name) for step in rank.steps] for name in _OF_STEP}
    reasons = [_valid("; ".join(caveat.reason for caveat in step.caveats)) for step in rank.steps]
    return _table("steps", rank, len(rank.steps), host=rank.host, reasons=reasons, **columns)


def kernels(rank: Rank) -> pa.Table:
    """A row for each name in each step, and with no step for what belongs to none."""
    usages = [(step.step, step.completeness, step.usage) for step in rank.steps]
    rows = [
        (step, _valid(rank.names[name]), categorise(rank.names[name]), calls, time_ns, completeness)
        for step, completeness, usage in [*usages, (None, rank.completeness, rank.unassigned)]
        for name, calls, time_ns in zip(usage.name, usage.calls, usage.time_ns, strict=True)
    ]
    names = ("step", "name", "category", "calls", "time_ns", "completeness")
    columns = {name: [row[index] for row in rows] for index, name in enumerate(names)}
    return _table("kernels", rank, len(rows), kind=_KINDS[rank.unit], **columns)


def events(extent: RankExtent, timeline: Timeline) -> Iterator[pa.Table]:
    strings = pa.array([_valid(text) for text in timeline.trace.strings], pa.string())
    numbers = np.array([*(mark.step for mark in timeline.marks), NONE], np.int64)
    launches = {"kernels": timeline.kernel_launch_ns, "copies": timeline.copy_launch_ns}
    for name, indexes in timeline.row_steps().items():
        for first in range(0, len(indexes), _CHUNK):
            part = slice(first, first + _CHUNK)
            rows = getattr(timeline.trace, name)[part]
            yield _table(
                "events",
                extent.rank,
                len(rows),
                step=_known(numbers[indexes[part]]),
                kind=_KINDS[name],
                name=strings.take(_known(rows["name"])),
                start_ns=_known(rows["start_ns"], extent.shift_ns),
                duration_ns=pa.array(rows["duration_ns"].copy(), mask=rows["start_ns"] == NONE),
                launch_ns=_known(launches[name][part], extent.shift_ns) if name in launches else None,
                process=_known(rows["process"]),
                correlation=_known(rows["link"]),
                shapes=strings.take(_known(rows["detail"])),
                shift_ns=extent.shift_ns,
                **{"stream" if name in launches else "thread": _known(rows["lane"])},
            )


def write_parquet(file: BinaryIO, table: str, parts: Iterable[pa.Table], about: dict[str, Any]) -> int:
    """Both writers return the number of rows."""
    schema = SCHEMAS[table].with_metadata({"flagprof": json.dumps(about)})
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        return _write(writer, parts)


def write_csv(file: BinaryIO, table: str, parts: Iterable[pa.Table]) -> int:
    with csv.CSVWriter(file, SCHEMAS[table]) as writer:
        return _write(writer, map(_without_formulas, parts))


def _write(writer: Any, parts: Iterable[pa.Table]) -> int:
    rows = 0
    for part in parts:
        writer.write_table(part)
        rows += len(part)
    return rows


def _without_formulas(table: pa.Table) -> pa.Table:
    """A spreadsheet takes a cell that begins with an apostrophe for text. Quoting the cell is not enough."""
    columns = [
        pc.replace_substring_regex(table[name], r"^([=+\-@\t\r])", r"'\1", max_replacements=1)
        if name in _TEXT
        else table[name]
        for name in table.column_names
    ]
    return pa.table(columns, schema=table.schema)


def _table(table: str, of: Rank, count: int, **columns: Any) -> pa.Table:
    """A column is a sequence, or one value for every row. One that is not given is null."""
    columns |= {"rank": of.rank, "attempt": of.attempt, "source": str(of.source)}
    arrays = []
    for column in SCHEMAS[table]:
        value = columns.get(column.name)
        if value is None or isinstance(value, (int, str)):
            value = pa.repeat(pa.scalar(_valid(value) if isinstance(value, str) else value, column.type), count)
        arrays.append(pa.array(value, column.type) if isinstance(value, list) else value)
    return pa.table(arrays, schema=SCHEMAS[table])


def _known(values: Integers, shift: int = 0) -> pa.Array:
    return pa.array(values.astype(np.int64) + shift, mask=values == NONE)


def _valid(text: str) -> str:
    """Arrow holds only UTF-8, which a file's name need not be."""
    return text.encode(errors="replace").decode()
