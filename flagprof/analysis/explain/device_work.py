"""The kernels and copies of a window, each with the instant at which the host handed it to the GPU."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from flagprof.analysis.explain.window import Window
from flagprof.model.events import NONE, Events, Integers, ends, joined
from flagprof.model.intervals import IntervalSet

_GAP_INSIDE_A_BURST_NS = 10_000


@dataclass
class Stream:
    rows: list[int]
    """In the order in which they ran."""
    queued_ns: list[int]

    def last_before(self, host_ns: int) -> int | None:
        """The last row that was in its queue before then."""
        position = bisect_left(self.queued_ns, host_ns)
        return self.rows[position - 1] if position else None

    def first_since(self, host_ns: int) -> int | None:
        position = bisect_left(self.queued_ns, host_ns)
        return self.rows[position] if position < len(self.rows) else None


class DeviceWork:
    """Every array has one entry for each row of `table`, which is in the order of the starts."""

    def __init__(self, window: Window) -> None:
        timeline = window.timeline
        trace = window.trace
        table = joined([trace.kernels, trace.copies])
        call = np.concatenate([timeline.kernel_call, timeline.copy_call])
        launch_ns = np.concatenate([timeline.kernel_launch_ns, timeline.copy_launch_ns])
        launch_ns = np.where(launch_ns == NONE, _guessed_launches(window, table), launch_ns)
        # What was launched before the window may still be running in it.
        is_inside = (launch_ns < window.end_ns) & ((launch_ns >= window.start_ns) | (ends(table) > window.start_ns))
        rows = np.flatnonzero(is_inside & (table["start_ns"] != NONE) & timeline.may_step(table["process"]))
        rows = rows[np.argsort(table["start_ns"][rows], kind="stable")]

        self.table: Events = table[rows]
        self.kernel: Integers = np.where(rows < len(trace.kernels), rows, NONE)
        """The row in the trace's kernels, or NONE for a copy."""
        self.call: Integers = call[rows]
        self.launch_ns: Integers = launch_ns[rows]
        self.starts: Integers = self.table["start_ns"].copy()
        self.ends: Integers = ends(self.table)
        is_earlier = self.launch_ns < window.start_ns
        self.starts[is_earlier] = np.maximum(self.starts[is_earlier], window.start_ns)
        handed_ns = self._inside_their_calls(window) if window.host.sees_launches else self._as_bursts_begin()
        self.handed_ns: Integers = np.clip(handed_ns, window.start_ns, window.end_ns)

        self.previous: Integers = np.full(len(rows), NONE)
        """The row before it on its stream."""
        self.queued_ns: Integers = self.handed_ns.copy()
        """When it and all before it on its stream had been handed over."""
        self.streams: dict[int, Stream] = {}
        for lane in np.unique(self.table["lane"]).tolist():
            own = np.flatnonzero(self.table["lane"] == lane)
            self.previous[own[1:]] = own[:-1]
            self.queued_ns[own] = np.maximum.accumulate(self.handed_ns[own])
            self.streams[lane] = Stream(own.tolist(), self.queued_ns[own].tolist())
        self._by_end = np.argsort(self.ends, kind="stable")
        self._sorted_ends = self.ends[self._by_end]

    def __len__(self) -> int:
        return len(self.table)

    def last_to_end_by(self, times_ns: Integers) -> Integers:
        """For each time, the row that ended last and no later, or NONE."""
        result: Integers = np.append(NONE, self._by_end)[np.searchsorted(self._sorted_ends, times_ns, side="right")]
        return result

    def pending_at(self, host_ns: Integers) -> Integers:
        """How many had been handed over and were not done."""
        done = np.searchsorted(self._sorted_ends, host_ns, side="right")
        result: Integers = np.searchsorted(np.sort(self.handed_ns), host_ns) - done
        return result

    def last_of_each_stream(self, host_ns: int) -> list[int]:
        rows = (stream.last_before(host_ns) for stream in self.streams.values())
        return [row for row in rows if row is not None]

    def bursts(self) -> tuple[Integers, Integers]:
        """The starts and stops of the stretches in which the GPU is as good as never idle."""
        if not len(self):
            return self.starts, self.ends
        first_ns = int(self.starts[0])
        last_ns = int(self.ends.max())
        idle_starts, idle_stops = IntervalSet(self.starts, self.ends).holes(first_ns, last_ns)
        is_long = idle_stops - idle_starts > _GAP_INSIDE_A_BURST_NS
        return np.append(first_ns, idle_stops[is_long]), np.append(idle_starts[is_long], last_ns)

    def _inside_their_calls(self, window: Window) -> Integers:
        """As a call returns, unless its work has begun by then. A call that waits for its own copy hands over first."""
        calls = window.trace.calls
        has_call = self.call != NONE
        latest_ns = np.where(window.host.is_blocking, calls["start_ns"], ends(calls))
        np.minimum.at(latest_ns, self.call[has_call], self.starts[has_call])
        return np.where(has_call, np.maximum(latest_ns[self.call], self.launch_ns), self.launch_ns)

    def _as_bursts_begin(self) -> Integers:
        """With no launch calls, the GPU is taken to stand still only until the host gives it more."""
        starts, _ = self.bursts()
        result: Integers = starts[np.searchsorted(starts, self.starts, side="right") - 1]
        return result


def _guessed_launches(window: Window, table: Events) -> Integers:
    """Ids rise in launch order, which tells the work from before the first call. The rest stands at its own start."""
    links = window.trace.calls["link"]
    first_link = links[links != NONE].min() if (links != NONE).any() else NONE
    is_earlier = (table["link"] != NONE) & (table["link"] < first_link)
    return np.where(is_earlier, window.start_ns - 1, table["start_ns"])
