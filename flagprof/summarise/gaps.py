"""The longest times in which the GPU had nothing to do, and what the host was doing in each."""

from __future__ import annotations

import numpy as np

from flagprof.model.activity import Activity
from flagprof.model.breakdown import Breakdown
from flagprof.model.step import Gap
from flagprof.model.timeline import Timeline

_GAPS_PER_STEP = 3


def longest_gaps(timeline: Timeline, breakdown: Breakdown) -> list[list[Gap]]:
    """For each step, the longest first."""
    if breakdown.gpu_busy is None:
        return [[] for _ in timeline.marks]
    host = Activity(breakdown.trace, timeline)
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
