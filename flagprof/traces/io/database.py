"""A vendor's SQLite file, opened so that nothing is written to it or beside it."""

from __future__ import annotations

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from flagprof.errors import FlagprofError
from flagprof.model.events import Info
from flagprof.traces.io.archives import plain_file
from flagprof.traces.io.members import Member

MAGIC = b"SQLite format 3\0"
_ERRORS = (sqlite3.Error, UnicodeError, MemoryError)  # A corrupt length makes SQLite ask for gigabytes.

# Fields of the file's header, each a big-endian integer.
_HEADER_BYTES = 100
_PAGE_SIZE = slice(16, 18)
_CHANGE_COUNTER = slice(24, 28)
_PAGE_COUNT = slice(28, 32)
_PAGE_COUNT_VALID_FOR = slice(92, 96)
_LARGEST_PAGE = 65536
"""It does not fit in its field, where 1 stands for it."""


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def journals(path: Path) -> list[Path]:
    """The neighbours which show that the writer never closed the database."""
    database = path if isinstance(path, Member) else path.resolve()
    journal = database.with_name(f"{database.name}-journal")
    log = database.with_name(f"{database.name}-wal")
    found = []
    if journal.exists():
        found.append(journal)
    if log.exists() and log.stat().st_size > 0:
        found.append(log)
    return found


def with_journals(path: Path) -> list[Path]:
    return [path, *journals(path)]


def table_names(path: Path, head: bytes) -> set[str]:
    """The names of its tables and views. There are none unless it is a database whose schema can be read."""
    if head.startswith(MAGIC):
        with contextlib.suppress(*_ERRORS), contextlib.closing(_connect(path)) as connection:
            return _names(connection)
    return set()


def require_finished(path: Path) -> None:
    if left := journals(path):
        raise FlagprofError(
            f"{path} holds no data yet: {left[0].name} lies beside it, so the profiler is still running or was killed "
            "before it saved. Wait for it to exit, or record again and signal only the program, never the profiler."
        )


class Database:
    """Where a table cannot be read to its end, the rows so far are kept and `info` gets a loss."""

    def __init__(self, path: Path, info: Info) -> None:
        require_finished(path)
        self._info = info
        try:
            self._connection = _connect(path)
            self.tables = _names(self._connection)
        except _ERRORS as error:
            raise FlagprofError(f"{path} is a corrupt database ({error}). Copy or export it again.") from None
        if missing := _missing_bytes(path):
            info.losses.append(f"the database is cut off, {missing:,} bytes before its end")

    def close(self) -> None:
        self._connection.close()

    def columns(self, table: str) -> set[str]:
        if table not in self.tables:
            return set()
        described = self._query(table, f"PRAGMA table_info({_quoted(table)})")
        return {str(name) for _position, name, *_details in described}

    def rows(self, table: str, required: str, optional: str = "") -> Iterator[tuple[Any, ...]]:
        """The values of the columns in `required` and then `optional`, which are names with spaces between them.

        An absent table has no rows, and an absent optional column gives None.
        """
        present = {column.lower() for column in self.columns(table)}
        if not present:
            return
        if absent := [column for column in required.split() if column.lower() not in present]:
            self._info.losses.append(f"table {table} has no column {absent[0]}, and was left out")
            return
        names = required.split() + optional.split()
        wanted = [_quoted(name) if name.lower() in present else "NULL" for name in names]
        yield from self._query(table, f"SELECT {', '.join(wanted)} FROM {_quoted(table)}")

    def _query(self, table: str, statement: str) -> Iterator[tuple[Any, ...]]:
        try:
            # Not `yield from`, which would close the cursor, perhaps after the connection, when a caller stops early.
            for row in self._connection.execute(statement):  # noqa: UP028
                yield row
        except _ERRORS:  # SQLite's message may quote the corrupt bytes, and those may be an environment.
            self._info.losses.append(f"table {table} is corrupt, and could not be read to its end")


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(f"file://{quote(os.fsencode(plain_file(path)))}?mode=ro&immutable=1", uri=True)
    connection.text_factory = lambda data: data.decode(errors="replace")
    connection.execute("PRAGMA writable_schema = ON")  # Else SQLite refuses all of a file that is cut off.
    return connection


def _names(connection: sqlite3.Connection) -> set[str]:
    return {str(name) for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type != 'index'")}


def _missing_bytes(path: Path) -> int:
    with open(plain_file(path), "rb") as file:
        header = file.read(_HEADER_BYTES)
    if header[_CHANGE_COUNTER] != header[_PAGE_COUNT_VALID_FOR]:  # The writer did not keep the count up to date.
        return 0
    page_size = int.from_bytes(header[_PAGE_SIZE], "big")
    if page_size == 1:
        page_size = _LARGEST_PAGE
    expected = int.from_bytes(header[_PAGE_COUNT], "big") * page_size
    return max(0, expected - plain_file(path).stat().st_size)
