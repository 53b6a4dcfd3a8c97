"""Find the operator that launched a kernel."""

from __future__ import annotations

import numpy as np

from flagprof.model.events import NONE, Events, Integers, Trace, ends, joined
from flagprof.model.intervals import parents
from flagprof.model.timeline import Timeline


def innermost_operators(timeline: Timeline, kernel_rows: Integers, operators: Events) -> Integers:
    """For each of these kernels, the row in `operators` of the innermost one around its launch, or NONE."""
    return operators_around(timeline.trace, timeline.kernel_call[kernel_rows], operators)


def operators_around(trace: Trace, call: Integers, operators: Events) -> Integers:
    """The same for rows of the trace's calls, of which some may be NONE."""
    result = np.full(len(call), NONE, np.int64)
    has_launch = call != NONE
    distinct_calls, launch_of_kernel = np.unique(call[has_launch], return_inverse=True)  # A graph's kernels share one.
    launches = trace.calls[distinct_calls]
    launches["duration_ns"] = 0
    times = np.sort(launches["start_ns"])
    launches_inside = np.searchsorted(times, ends(operators), "right") - np.searchsorted(times, operators["start_ns"])
    candidates = np.flatnonzero(launches_inside)

    first_launch_row = len(candidates)
    parent = parents(joined([operators[candidates], launches]))
    holder = parent[first_launch_row:]
    while (holder >= first_launch_row).any():  # Launches with one time hold each other.
        holder = np.where(holder >= first_launch_row, parent[holder], holder)
    result[has_launch] = np.append(candidates, NONE)[holder][launch_of_kernel]
    return result
