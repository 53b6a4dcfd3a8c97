"""Which of a trace's calls are launches, and which launches and kernels lack each other."""

from __future__ import annotations

import numpy as np

from flagprof.model.events import NONE, Integers, Mask, ends, joined
from flagprof.model.intervals import parents
from flagprof.model.links import link
from flagprof.model.runtimes import BEGIN_CAPTURE, END_CAPTURE, GRAPH_LAUNCH, LAUNCH
from flagprof.model.timeline import Timeline


class Launches:
    """Each mask has one entry for each of the trace's calls."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        trace = timeline.trace
        is_executed = ~_during_graph_capture(timeline)
        is_graph_launch = trace.named(trace.calls, GRAPH_LAUNCH)
        self.replays: Mask = is_graph_launch & is_executed
        """The launches of graphs."""
        self.eager: Mask = trace.named(trace.calls, LAUNCH) & ~is_graph_launch & is_executed
        """The launches of single kernels."""
        self._first_with_id = link(trace.calls, trace.calls)
        self.distinct: Mask = (self._first_with_id == np.arange(len(trace.calls))) | (self._first_with_id == NONE)
        """The first call with each id. A runtime call and the driver call inside it share one."""

    def any(self) -> bool:
        return bool(self.eager.any() or self.replays.any())

    def repeated(self) -> Mask:
        """The eager launches that have both the id and the name of an earlier call."""
        names = self._timeline.trace.calls["name"]
        result: Mask = self.eager & ~self.distinct & (names == names[self._first_with_id])
        return result

    def without_kernel(self) -> Mask:
        """The eager launches for which no GPU work was recorded."""
        trace = self._timeline.trace
        is_idle: Mask = link(trace.calls, joined([trace.kernels, trace.copies])) == NONE
        rows = np.flatnonzero(self.eager | self.replays)
        if is_idle[rows].any():
            # A launch may do its work through another inside it, which has an id of its own. The two count as one.
            inner, outer = self._nested(rows)
            is_idle[inner] &= is_idle[outer]
            is_idle[outer] = False
        return is_idle & self.eager & self.distinct

    def _nested(self, rows: Integers) -> tuple[Integers, Integers]:
        """Among these calls, those that lie inside a longer one with another name, and for each that one."""
        calls = self._timeline.trace.calls
        parent = parents(calls[rows])
        has_parent = parent != NONE
        inner_rows = rows[has_parent]
        outer_rows = rows[parent[has_parent]]
        inner = calls[inner_rows]
        outer = calls[outer_rows]
        is_nested = (
            (inner["start_ns"] < ends(outer))
            & (inner["duration_ns"] < outer["duration_ns"])
            & (inner["name"] != outer["name"])
        )
        return inner_rows[is_nested], outer_rows[is_nested]


def steps_of_kernels_without_launch(timeline: Timeline) -> Integers:
    """For each kernel whose launch is missing, the steps in which that may have been made.

    Ids rise in launch order, so these are the steps of the calls with the next lower and the next higher id.
    """
    trace = timeline.trace
    kernels = trace.kernels[timeline.kernel_launch_ns == NONE]
    calls = np.flatnonzero(trace.calls["link"] != NONE)
    if timeline.marks:
        process = timeline.marks[0].process
        calls = calls[trace.calls["process"][calls] == process]
        kernels = kernels[kernels["process"] == process]
    if not len(kernels) or not len(calls):
        return np.zeros(0, np.int64)

    has_id = kernels["link"] != NONE
    calls = calls[np.argsort(trace.calls["link"][calls], kind="stable")]
    position = np.searchsorted(trace.calls["link"][calls], kernels["link"][has_id])
    position = position[position > 0]  # The others were launched before tracing began.
    step_before = timeline.call_step[calls[position - 1]]
    step_after = timeline.call_step[calls[np.minimum(position, len(calls) - 1)]]
    step_by_time = timeline.step_at(kernels["start_ns"][~has_id], kernels["process"][~has_id])
    steps = np.concatenate([step_before, step_after[step_after != step_before], step_by_time])
    result: Integers = steps[steps != NONE]
    return result


def _during_graph_capture(timeline: Timeline) -> Mask:
    """Calls made while a graph was being recorded and that ran nothing. The backward pass's thread makes some."""
    trace = timeline.trace
    calls = trace.calls
    is_begin = trace.named(calls, BEGIN_CAPTURE)
    is_end = trace.named(calls, END_CAPTURE)
    during = np.zeros(len(calls), bool)
    for process in set(calls["process"][is_begin | is_end].tolist()):
        own = np.flatnonzero(calls["process"] == process)
        own = own[np.argsort(calls["start_ns"][own], kind="stable")]
        depth = np.cumsum(is_begin[own].astype(int) - is_end[own])
        during[own] = depth > min(depth.min(), 0)  # The trace may begin inside a capture.
    during[timeline.kernel_call[timeline.kernel_call != NONE]] = False
    return during
