"""What a trace's synchronisation records say that a call waits for."""

from __future__ import annotations

from enum import Enum, auto

import numpy as np

from flagprof.analysis.explain.device_work import DeviceWork, Stream
from flagprof.analysis.explain.window import Window
from flagprof.model.events import NONE, Events


class Basis(Enum):
    """How a dependency is known."""

    RECORDED = auto()
    INFERRED_STREAM_WAIT = auto()
    INFERRED_BLOCKING_CALL = auto()
    INFERRED_FULL_QUEUE = auto()
    INFERRED_SILENT_WAIT = auto()
    INFERRED_HOST_COLLECTIVE = auto()


class SyncRecords:
    """Each method takes one row of the trace's calls."""

    def __init__(self, window: Window, work: DeviceWork) -> None:
        trace = window.trace
        syncs = trace.syncs[window.timeline.may_step(trace.syncs["process"])]
        self._work = work
        self._streams = dict(zip(syncs["link"].tolist(), syncs["stream"].tolist(), strict=True))
        syncs = syncs[syncs["event_link"] != NONE]
        self._events = {
            link: (lane, event) for link, lane, event in syncs[["link", "event_stream", "event_link"]].tolist()
        }
        calls = trace.calls[window.timeline.may_step(trace.calls["process"])]
        recording = calls[np.isin(calls["link"], syncs["event_link"])]
        self._recorded_ns = dict(zip(recording["link"].tolist(), recording["start_ns"].tolist(), strict=True))

    def __bool__(self) -> bool:
        return bool(self._streams)

    def stream_of(self, call: Events) -> Stream | None:
        """The stream that the call waits for, or that it makes wait."""
        return self._work.streams.get(self._streams.get(int(call["link"]), NONE))

    def event_of(self, call: Events) -> int | None:
        """The row of work after which the awaited event was recorded."""
        lane, link = self._events.get(int(call["link"]), (NONE, NONE))
        if lane not in self._work.streams or link not in self._recorded_ns:
            return None
        return self._work.streams[lane].last_before(self._recorded_ns[link] + 1)
