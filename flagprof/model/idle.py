"""Why the GPU had nothing to do."""

from __future__ import annotations

import numpy as np

from flagprof.model.breakdown import Breakdown
from flagprof.model.events import NONE, Integers, distinct, ends
from flagprof.model.host_time import CAUSES, HostCause, HostTime
from flagprof.model.intervals import IntervalSet
from flagprof.model.timeline import Timeline

BETWEEN_KERNELS = "between_kernels"
"""The next kernel had been launched already."""
_LONGEST_SWITCH_NS = 50_000
"""A GPU that takes longer than this to begin what it has been given is held up by something that is not recorded."""


def idle_by_cause(timeline: Timeline, breakdown: Breakdown) -> list[dict[str, int] | None]:
    """For each step, times that add up to its idle time. None where there is no GPU, or no launch was recorded."""
    times = idle_times(timeline, breakdown)
    if times is None:
        return [None for _ in timeline.marks]
    by_cause = {name: intervals.between(breakdown.starts, breakdown.ends) for name, intervals in times.items()}
    return [
        {name: int(by_step[index]) for name, by_step in by_cause.items() if by_step[index]}
        for index in range(len(timeline.marks))
    ]


def idle_times(timeline: Timeline, breakdown: Breakdown) -> dict[str, IntervalSet] | None:
    """When the GPU was idle for each cause. None as in `idle_by_cause`."""
    if breakdown.gpu_busy is None or not timeline.marks or not (host := HostTime(timeline)).sees_launches:
        return None
    starts, stops = breakdown.gpu_busy.holes(int(breakdown.starts.min()), int(breakdown.ends.max()))
    handed_ns = np.clip(_next_handed_over(timeline, stops), starts, stops)
    is_short = stops - handed_ns <= _LONGEST_SWITCH_NS
    times = {BETWEEN_KERNELS: IntervalSet(handed_ns[is_short], stops[is_short])}

    cuts = distinct(np.concatenate([starts, handed_ns, host.cuts[1:]]))
    is_starved = IntervalSet(starts, handed_ns).holds(cuts[:-1])
    piece_starts = cuts[:-1][is_starved]
    piece_stops = cuts[1:][is_starved]
    causes = host.causes_at(piece_starts)
    for index, cause in enumerate(CAUSES):
        times[cause.value] = IntervalSet(piece_starts[causes == index], piece_stops[causes == index])
    times[HostCause.UNKNOWN.value] = IntervalSet(handed_ns[~is_short], stops[~is_short])
    return times


def _next_handed_over(timeline: Timeline, times_ns: Integers) -> Integers:
    """For each time, when the launch returned of the work that starts then. The time itself where there is none."""
    trace = timeline.trace
    work_starts = np.concatenate([trace.kernels["start_ns"], trace.copies["start_ns"]])
    calls = np.concatenate([timeline.kernel_call, timeline.copy_call])
    is_known = (calls != NONE) & (work_starts != NONE)
    order = np.argsort(work_starts[is_known], kind="stable")
    starts_ns = np.append(work_starts[is_known][order], NONE)
    returned_ns = np.append(ends(trace.calls)[calls[is_known][order]], NONE)
    position = np.searchsorted(starts_ns[:-1], times_ns)
    return np.where(starts_ns[position] == times_ns, returned_ns[position], times_ns)
