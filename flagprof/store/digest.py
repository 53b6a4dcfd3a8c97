"""A digest: one capture's events as a Parquet file, with their summary in its footer.

Every event is a row. Its `table` column is an index into the footer's list of tables. Version 1 has no version, no
such list and no summary that can be dated.

A side table, such as `syncs`, is listed only if it has rows. Its fields that no event has are further columns.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from flagprof.errors import FlagprofError
from flagprof.model.events import BACKWARD, NONE, SYNC, TABLES, Events, Info, Mask, Trace, events, joined
from flagprof.model.summary import Rank
from flagprof.store import summary as summary_format
from flagprof.store import trace_info
from flagprof.store.publishing import publishing

# Arrow takes 40 MiB and a tenth of a second. It is imported where it is used, which is often only in worker processes.
if TYPE_CHECKING:
    import pyarrow.parquet as pq

VERSION = 2

_COLUMNS_V1 = ("start_ns", "duration_ns", "name", "process", "lane", "link", "graph", "detail", "device")
_TABLES_V1 = ("kernels", "copies", "calls", "ranges", "operators")
_SIDE_TABLES = {"syncs": SYNC, "backwards": BACKWARD}
_SIDE_COLUMNS = {
    "syncs": ("process", "link", "stream", "event_stream", "event_link"),
    "backwards": ("start_ns", "duration_ns", "process", "lane", "forward_lane", "forward_ns"),
}
# Nothing can be counted without these. Any other may be absent.
_REQUIRED_COLUMNS = {"table", "start_ns", "duration_ns", "name", "link"}
_REQUIRED_TABLES = {"kernels", "calls", "ranges"}

_Footer = Mapping[bytes, bytes]


class DigestError(FlagprofError):
    """The digest is missing, damaged or from a newer flagprof."""


@dataclass
class DatedSummary:
    """A summary, with what tells whether it is up to date."""

    rank: Rank
    summary_version: int
    info: Info


def write(path: Path, trace: Trace, summary: Rank, summary_version: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    side_tables = {name: getattr(trace, name) for name in _SIDE_TABLES if len(getattr(trace, name))}
    parts = [trace.tables[name] for name in _TABLES_V1]
    first_row = sum(map(len, parts))
    parts += [events(len(side_table)) for side_table in side_tables.values()]
    rows = joined(parts)
    columns = {name: np.ascontiguousarray(rows[name]) for name in _COLUMNS_V1}
    for name, side_table in side_tables.items():
        for field in _SIDE_COLUMNS[name]:
            column = columns.setdefault(field, np.full(len(rows), NONE, np.int64))
            column[first_row : first_row + len(side_table)] = side_table[field]
        first_row += len(side_table)
    columns["table"] = np.repeat(np.arange(len(parts), dtype=np.int8), [len(part) for part in parts])
    footer = {
        "flagprof_digest": VERSION,
        "tables": [*_TABLES_V1, *side_tables],
        "info": trace_info.to_stored(trace.info),
        "strings": trace.strings,
        "summary": summary_format.to_stored(summary),
        "summary_version": summary_version,
    }
    table = pa.table(columns)
    with (
        publishing(path) as partial,
        open(partial, "wb") as file,
        pq.ParquetWriter(file, table.schema, compression="zstd", write_page_checksum=True) as writer,
    ):
        writer.write_table(table)
        writer.add_key_value_metadata({name: msgspec.json.encode(value) for name, value in footer.items()})


def read_summary(path: Path, without: frozenset[str] = frozenset()) -> DatedSummary | None:
    """Reads only the footer. None for a digest of version 1. `without` is as in `summary.decode_json`."""
    import pyarrow.parquet as pq

    with _refusing_damage(path), open(path, "rb") as file:
        footer = pq.read_metadata(file).metadata
        if _version(footer, path) == 1:
            return None
        rank = summary_format.decode_json(footer[b"summary"], without)
        return DatedSummary(rank, msgspec.json.decode(footer[b"summary_version"], type=int), _info(footer))


def read(path: Path) -> Trace:
    """Columns and tables that this release does not know are passed over."""
    import pyarrow.parquet as pq

    with _refusing_damage(path), open(path, "rb") as file:
        parquet = pq.ParquetFile(file, page_checksum_verification=True)
        footer = parquet.metadata.metadata
        table_names = _table_names(footer, path)
        rows, table_of_row = _read_rows(parquet)
        info = _info(footer)
        strings = msgspec.json.decode(footer[b"strings"], type=list[str])
        tables = {name: rows[table_of_row == index] for index, name in enumerate(table_names) if name in TABLES}
        for name in _SIDE_TABLES.keys() & table_names:
            tables[name] = _read_side_table(parquet, name, table_of_row == table_names.index(name))
        trace = Trace(info, strings, **tables)
        if not trace.has_all_names():
            raise ValueError("its events have names that its strings lack")
    info.absent_tables = [name for name in TABLES if name not in table_names]
    if "copies" in info.absent_tables:
        info.blind_spots.append("the digest has no table of copies, so their time reads as idle")
    return trace


def _info(footer: _Footer) -> Info:
    return trace_info.upgrade(msgspec.json.decode(footer[b"info"], type=trace_info.InfoV1))


def _version(footer: _Footer, path: Path) -> int:
    version = int(footer.get(b"flagprof_digest", 1))
    if version > VERSION:
        raise DigestError(f"{path} is a digest of version {version}, from a newer flagprof. Upgrade flagprof.")
    return version


def _table_names(footer: _Footer, path: Path) -> list[str]:
    if _version(footer, path) == 1:
        return list(_TABLES_V1)
    names = msgspec.json.decode(footer[b"tables"], type=list[str])
    if missing := _REQUIRED_TABLES.difference(names):
        raise ValueError(f"it has no table of {min(missing)}")
    return names


def _read_rows(parquet: pq.ParquetFile) -> tuple[Events, Events]:
    """All events, and the index of each one's table. An absent column reads as NONE."""
    present = set(parquet.schema_arrow.names)
    if missing := _REQUIRED_COLUMNS - present:
        raise ValueError(f"it has no column {min(missing)}")
    known = [name for name in _COLUMNS_V1 if name in present]
    table = parquet.read([*known, "table"], use_threads=False)
    columns = dict.fromkeys(_COLUMNS_V1, NONE) | {name: table[name].to_numpy() for name in known}
    return events(table.num_rows, **columns), table["table"].to_numpy()


def _read_side_table(parquet: pq.ParquetFile, name: str, is_own_row: Mask) -> Events:
    stored = parquet.read(list(_SIDE_COLUMNS[name]), use_threads=False)
    table = np.full(is_own_row.sum(), NONE, _SIDE_TABLES[name])
    for field in _SIDE_COLUMNS[name]:
        table[field] = stored[field].to_numpy()[is_own_row]
    return table


@contextlib.contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, AttributeError, pa.ArrowException) as error:
        raise DigestError(f"The digest {path} cannot be read ({error}). Copy it again.") from None
