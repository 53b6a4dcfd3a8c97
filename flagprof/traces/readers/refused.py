"""The last format to be tried: profilers' files that hold no trace which can be read. Reading one says why."""

from __future__ import annotations

from pathlib import Path

from flagprof.errors import FlagprofError
from flagprof.model.events import Trace
from flagprof.traces.io.archives import plain_file
from flagprof.traces.io.csv_table import header
from flagprof.traces.io.database import MAGIC, require_finished, table_names
from flagprof.traces.io.stream import Stream
from flagprof.traces.problems import NoDataError
from flagprof.traces.readers.catalogue import VENDORS
from flagprof.traces.readers.vendor import Outline

_EMPTY_DATABASE_BYTES = 8192  # The header page, and one that a rolled-back table leaves.


def recognises(path: Path, head: bytes) -> bool:
    return _refusal(path, head) is not None


def read(path: Path) -> Trace:
    require_finished(path)
    refusal = _refusal(path, Stream(path).head())
    if refusal is None:
        raise FlagprofError(f"{path} changed while it was read. Try again.")
    raise refusal


def _refusal(path: Path, head: bytes) -> FlagprofError | None:
    if head.startswith(MAGIC) or (not head and path.suffix in (".db", ".sqlite")):
        return _database_refusal(path, head)
    return _vendor_refusal(path, Outline(head, columns=frozenset(header(head))))


def _database_refusal(path: Path, head: bytes) -> FlagprofError | None:
    if tables := table_names(path, head):
        return _vendor_refusal(path, Outline(head, tables=frozenset(tables)))
    if plain_file(path).stat().st_size <= _EMPTY_DATABASE_BYTES:
        return NoDataError(
            f"{path} holds no data: the database is empty, so the profiler was killed before it saved or the copy "
            "was cut off. Record again, and signal only the program, never the profiler."
        )
    return FlagprofError(f"{path} holds no data: the database is cut off or corrupt. Copy or export it again.")


def _vendor_refusal(path: Path, outline: Outline) -> FlagprofError | None:
    for vendor in VENDORS:
        if refusal := vendor.refusal(path, outline):
            return refusal
    return None
