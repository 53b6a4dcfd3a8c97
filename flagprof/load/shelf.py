"""Keep traces that have been read, so that going through a run's events does not parse its files again.

They lie in a temporary folder, since a large job's do not fit in memory. Worker processes put theirs there too,
but not those of a Dask cluster, which cannot see it.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import pickle
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from flagprof.config.selection import Ranks
from flagprof.load.workers import Pool
from flagprof.model.events import Trace
from flagprof.store.publishing import publishing

MOST_BYTES = 2 << 30
"""Beyond this, traces are read again. Most of a large job's are never asked for."""
_TALLY = "tally"
"""A file to which every process appends a byte for each `_BYTES_PER_MARK` that it has put in the folder."""
_BYTES_PER_MARK = 1 << 16


class TraceShelf:
    """Without a folder, it holds only the trace that was fetched last."""

    def __init__(self, folder: Path | None = None, ranks: Ranks | None = None) -> None:
        self._folder = folder
        self._ranks = ranks
        self._last: tuple[Path, Trace] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        """A rank that is sent to a worker does not take the last trace along."""
        return TraceShelf, (self._folder, self._ranks)

    def wants(self, rank: int | None) -> bool:
        """Whether this rank's events will be asked for."""
        if self._folder is None:
            return False
        if self._ranks is None:
            return True
        return rank is not None and self._ranks.selects(rank, world_size=0, first_on_node=False)

    def put(self, origin: Path, trace: Trace) -> None:
        """`origin` is the file that the trace goes by. If the folder is full, the trace is read again later."""
        place = self._place(origin)
        if place is None:
            return
        with contextlib.suppress(OSError), open(place.with_name(_TALLY), "ab") as tally:
            if tally.tell() * _BYTES_PER_MARK >= MOST_BYTES:
                return
            with publishing(place) as partial, open(partial, "wb") as file:
                pickle.dump(trace, file, pickle.HIGHEST_PROTOCOL)
                tally.write(bytes(1 + file.tell() // _BYTES_PER_MARK))

    def fetch(self, origin: Path, read: Callable[[], Trace]) -> Trace:
        """The trace that is kept for `origin`. If there is none, `read` gives it, and it is kept."""
        if self._last and self._last[0] == origin:
            return self._last[1]
        self._last = None  # So that two traces are never in memory at once.
        place = self._place(origin)
        if place and place.exists():
            with open(place, "rb") as file:
                trace: Trace = pickle.load(file)
        else:
            trace = read()
            if not _is_digest(origin):
                self.put(origin, trace)
        self._last = origin, trace
        return trace

    def _place(self, origin: Path) -> Path | None:
        if self._folder is None:
            return None
        return self._folder / hashlib.sha256(os.fsencode(origin)).hexdigest()


def _is_digest(origin: Path) -> bool:
    """One is read about as fast as the shelf is."""
    return origin.suffix == ".parquet" and origin.exists()


@contextlib.contextmanager
def temporary_shelf(ranks: str | None, pool: Pool) -> Iterator[TraceShelf]:
    """A shelf for the events of these ranks, written as in `0-3,8`, or of all. Only this user can open its folder."""
    chosen = None if ranks is None else Ranks(tuple(Ranks.spans_of(ranks, "rank")))
    if pool.scheduler:
        yield TraceShelf()
        return
    with tempfile.TemporaryDirectory(prefix="flagprof-events-", ignore_cleanup_errors=True) as folder:
        yield TraceShelf(Path(folder), chosen)
