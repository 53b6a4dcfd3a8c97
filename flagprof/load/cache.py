"""Summaries that took time to make, kept in the user's cache folder. It is always safe to delete."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

import msgspec

from flagprof.model.summary import Rank
from flagprof.store import summary as summary_format
from flagprof.store.publishing import publishing
from flagprof.summarise.version import SUMMARY_VERSION
from flagprof.traces.io.members import outermost
from flagprof.traces.readers.formats import reader_versions

MAX_BYTES = 512 << 20
"""Beyond this, the summaries that have gone unused the longest are removed."""

_DECODER = msgspec.msgpack.Decoder(list[summary_format.RankV1])
_FAILURES = (OSError, ValueError, RuntimeError, OverflowError)
"""A cache that cannot be read or written only costs time."""


def key(files: Iterable[Path], *options: object) -> str:
    """Changes with any of the files or options, and with the version of any reader or of the summaries."""
    states = [_state(file) for file in files]
    described = ascii((SUMMARY_VERSION, reader_versions(), states, options))
    return hashlib.sha256(described.encode()).hexdigest()


def get(key: str) -> list[Rank] | None:
    try:
        path = _folder() / key
        ranks = [summary_format.upgrade(stored) for stored in _DECODER.decode(path.read_bytes())]
    except _FAILURES:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # `trim` goes by this time.
    return ranks


def put(key: str, ranks: list[Rank]) -> None:
    with contextlib.suppress(*_FAILURES):
        _folder().mkdir(parents=True, exist_ok=True, mode=0o700)
        with publishing(_folder() / key) as partial:
            partial.write_bytes(msgspec.msgpack.encode([summary_format.to_stored(rank) for rank in ranks]))


def trim() -> None:
    """Bring the cache down to `MAX_BYTES`."""
    with contextlib.suppress(*_FAILURES):
        with os.scandir(_folder()) as listing:
            entries = [entry for entry in listing if entry.is_file()]
        entries.sort(key=lambda entry: entry.stat().st_mtime_ns, reverse=True)
        total_bytes = 0
        for entry in entries:
            total_bytes += entry.stat().st_size
            if total_bytes > MAX_BYTES:
                os.unlink(entry)


def _state(file: Path) -> tuple[object, ...]:
    status = outermost(file).stat()
    return file.absolute(), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def _folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "flagprof")
