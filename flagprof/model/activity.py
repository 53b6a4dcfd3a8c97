"""Name what the host was doing at a time."""

from __future__ import annotations

import numpy as np

from flagprof.model.events import Trace, ends
from flagprof.model.timeline import Timeline


class Activity:
    """The operators, calls and ranges of a trace, other than the steps' own, in the order of their starts."""

    def __init__(self, trace: Trace, timeline: Timeline) -> None:
        is_step = np.isin(trace.ranges["start_ns"], timeline.starts) & np.isin(ends(trace.ranges), timeline.ends)
        tables = (trace.operators, trace.calls, trace.ranges[~is_step])
        starts = np.concatenate([table["start_ns"] for table in tables])
        order = np.argsort(starts, kind="stable")
        self._strings = trace.strings
        self._starts = starts[order]
        self._durations = np.concatenate([table["duration_ns"] for table in tables])[order]
        self._names = np.concatenate([table["name"] for table in tables])[order]

    def during(self, start_ns: int, end_ns: int, begun_since_ns: int) -> str | None:
        """The name of the shortest event that covers at least half of a gap."""
        first, stop = np.searchsorted(self._starts, [begun_since_ns, end_ns])
        starts = self._starts[first:stop]
        durations = self._durations[first:stop]
        overlaps = np.minimum(starts + durations, end_ns) - np.maximum(starts, start_ns)
        covering = np.flatnonzero(2 * overlaps >= end_ns - start_ns)
        if not len(covering):
            return None
        shortest = covering[durations[covering].argmin()]
        return self._strings[int(self._names[first + shortest])]
