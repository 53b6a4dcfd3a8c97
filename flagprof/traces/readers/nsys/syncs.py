"""What the calls that wait were waiting for.

The column `syncType` is not used: nsys 2025 gives a stream's synchronisation the type of a wait for an event.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from flagprof.model.events import NONE, SYNC, Syncs
from flagprof.traces.io.database import Database
from flagprof.traces.rows import known_id

_WAITS = "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION"
_RECORDS = "CUPTI_ACTIVITY_KIND_CUDA_EVENT"
_COLUMNS = "correlationId globalPid streamId eventId eventSyncId"


class _Record(NamedTuple):
    """A call of cudaEventRecord."""

    link: int
    stream: int


_UNKNOWN = _Record(NONE, NONE)


class _Row(NamedTuple):
    """A row of either table."""

    process: int
    link: int
    stream: int
    event: int
    sync_id: int
    """It names one recording of an event, where `event` is used again and again."""


def read_syncs(database: Database, process_of: Callable[[Any], int]) -> Syncs:
    """`process_of` gives the process for a globalPid."""
    by_sync_id: dict[tuple[int, int], _Record] = {}
    by_event: defaultdict[tuple[int, int], list[_Record]] = defaultdict(list)
    for row in sorted(_rows(database, _RECORDS, process_of)):
        record = _Record(row.link, row.stream)
        by_sync_id[row.process, row.sync_id] = record
        by_event[row.process, row.event].append(record)

    found = []
    for wait in _rows(database, _WAITS, process_of):
        if wait.event == NONE:
            record = _UNKNOWN
        elif wait.sync_id != NONE:
            record = by_sync_id.get((wait.process, wait.sync_id), _UNKNOWN)
        else:
            record = _last_before(by_event[wait.process, wait.event], wait.link)
        found.append((wait.process, wait.link, wait.stream, record.stream, record.link))
    return np.array(found, SYNC)


def _rows(database: Database, table: str, process_of: Callable[[Any], int]) -> list[_Row]:
    return [
        _Row(process_of(global_id), link, known_id(stream), known_id(event), known_id(sync_id))
        for link, global_id, stream, event, sync_id in database.rows(table, "", _COLUMNS)
        if isinstance(link, int) and link > 0
    ]


def _last_before(records: list[_Record], link: int) -> _Record:
    """A wait is for the event's latest recording, and links rise in the order of the calls."""
    position = bisect.bisect_left(records, link, key=lambda record: record.link)
    return records[position - 1] if position else _UNKNOWN
