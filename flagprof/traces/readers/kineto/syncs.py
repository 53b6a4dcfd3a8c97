"""The `cuda_sync` events, which say what a call waited for. torch.profiler writes them only when asked."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flagprof.model.events import NONE, SYNC, Events, Integers, Syncs, syncs
from flagprof.traces.readers.kineto.schema import Event
from flagprof.traces.rows import known_id

CATEGORY = "cuda_sync"
RECORDS = "timed syncs"
"""The name of their table in a batch."""

TimedSyncs = NDArray[Any]
_TIMED_SYNC = np.dtype([*SYNC.descr, ("start_ns", "i8")])


def rows(found: list[Event[Any]], start_ns: Integers) -> TimedSyncs:
    table = np.zeros(len(found), _TIMED_SYNC)
    table["start_ns"] = start_ns
    table["link"] = [NONE if event.args.correlation is None else event.args.correlation for event in found]
    table["stream"] = [known_id(event.args.stream) for event in found]
    table["event_stream"] = [known_id(event.args.event_stream) for event in found]
    table["event_link"] = [known_id(event.args.event_link) for event in found]
    return table


def joined(parts: list[TimedSyncs], calls: Events, is_merged: bool) -> Syncs:
    """In a merged file, the records whose process cannot be told are left out."""
    timed = np.concatenate([np.zeros(0, _TIMED_SYNC), *parts])
    timed = timed[timed["link"] != NONE]
    if is_merged:
        timed["process"] = _owners(timed, calls)
        timed = timed[timed["process"] != NONE]
    return syncs(len(timed), **{name: timed[name] for name in SYNC.names or ()})


def _owners(timed: TimedSyncs, calls: Events) -> list[int]:
    """A record names only a device, and processes number their calls alike. But it begins just after its call."""
    candidates = calls[np.isin(calls["link"], timed["link"])]
    starts_by_link: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for link, start_ns, process in candidates[["link", "start_ns", "process"]].tolist():
        starts_by_link[link].append((start_ns, process))
    return [_nearest(starts_by_link[link], start_ns) for link, start_ns in timed[["link", "start_ns"]].tolist()]


def _nearest(starts: list[tuple[int, int]], time_ns: int) -> int:
    """Of pairs of a start and a process, the one process that is nearest to the time. Else NONE."""
    least_ns = min((abs(start_ns - time_ns) for start_ns, _process in starts), default=0)
    nearest = {process for start_ns, process in starts if abs(start_ns - time_ns) == least_ns}
    return nearest.pop() if len(nearest) == 1 else NONE
