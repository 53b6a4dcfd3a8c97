"""The longest times in which the GPU had nothing to do, and what the host was doing in each."""

from __future__ import annotations

import numpy as np

from flagprof.model.events import Trace, ends
from flagprof.model.step import Gap
from flagprof.model.timeline import Timeline
from flagprof.summarise.breakdown import Breakdown

_GAPS_PER_STEP = 3


def longest_gaps(timeline: Timeline, breakdown: Breakdown) -> list[list[Gap]]:
    """For each step, the longest first."""
    if breakdown.gpu_busy is None:
        return [[] for _ in timeline.marks]
    host = _HostActivity(breakdown.trace, timeline)
    by_step = []
    for mark, wall_start_ns, wall_end_ns in zip(timeline.marks, breakdown.starts, breakdown.ends, strict=True):
        starts, stops = breakdown.gpu_busy.holes(wall_start_ns, wall_end_ns)
        lengths = stops - starts
        gaps = []
        for index in np.argsort(-lengths, kind="stable")[:_GAPS_PER_STEP]:
            activity = host.during(starts[index], stops[index], begun_since_ns=mark.start_ns)
            gaps.append(Gap(int(starts[index] - wall_start_ns), int(lengths[index]), activity))
        by_step.append(gaps)
    return by_step


class _HostActivity:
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
