"""GPU records whose times cannot be true. One of them can outweigh all the rest of a step."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from flagprof.analysis.categories import COMMUNICATION, categorise
from flagprof.analysis.timeline import Timeline
from flagprof.traces.model import NONE, Events, Integers, Mask, Trace, ends

CLOCK_SLACK_NS = 5_000_000
"""How far the GPU's clock may be from the host's in a healthy trace."""
_HARMLESS_OVERRUN_NS = 500_000
"""Tracers round, and some let a kernel's end run a little into the tiny kernels after it."""


@dataclass
class ImpossibleTimes:
    """Which rows of the two tables have them."""

    kernels: Mask
    copies: Mask

    @classmethod
    def find(cls, timeline: Timeline) -> ImpossibleTimes:
        trace = timeline.trace
        if trace.info.is_mixed:  # Ids and streams of different devices collide, so nothing follows from them.
            return cls(np.zeros(len(trace.kernels), bool), np.zeros(len(trace.copies), bool))
        early = _before_launch(trace.kernels, timeline.kernel_launch_ns)
        return cls(early | _overtaken(timeline, early), _before_launch(trace.copies, timeline.copy_launch_ns))

    def any(self) -> bool:
        return bool(self.kernels.any() or self.copies.any())

    def removed_from(self, trace: Trace) -> Trace:
        """The same trace, in which these rows still count but have no timing."""
        return replace(trace, kernels=_untimed(trace.kernels, self.kernels), copies=_untimed(trace.copies, self.copies))


def _before_launch(table: Events, launch_ns: Integers) -> Mask:
    known = (table["start_ns"] != NONE) & (launch_ns != NONE)
    result: Mask = known & (table["start_ns"] < launch_ns - CLOCK_SLACK_NS)
    return result


def _overtaken(timeline: Timeline, left_out: Mask) -> Mask:
    """Kernels that end after the next two of their stream have ended. A stream runs its work in launch order.

    One is not enough, because a kernel may let the next begin early.
    """
    trace = timeline.trace
    kernels = trace.kernels
    launch_ns = timeline.kernel_launch_ns if len(trace.calls) else kernels["start_ns"]
    rows = np.flatnonzero((kernels["start_ns"] != NONE) & (launch_ns != NONE) & ~left_out)
    # Collectives are taken apart, since a format that names no streams puts them on one lane with what they overlap.
    collective_names = [i for i in trace.name_indexes(kernels) if categorise(trace.strings[i]) == COMMUNICATION]
    stream_keys = [
        key[rows] for key in (kernels["process"], kernels["lane"], np.isin(kernels["name"], collective_names))
    ]
    order = np.lexsort((kernels["start_ns"][rows], launch_ns[rows], *stream_keys))
    stream_changes = np.any([key[order][1:] != key[order][:-1] for key in stream_keys], axis=0)

    result = np.zeros(len(kernels), bool)
    all_ends = ends(kernels)
    for stream in np.split(rows[order], np.flatnonzero(stream_changes) + 1):
        start, end, launched = kernels["start_ns"][stream], all_ends[stream], launch_ns[stream]
        following = np.searchsorted(launched, launched, side="right")  # The kernels of one graph may run side by side.
        own = np.flatnonzero(following + 1 < len(stream))
        first, second = following[own], following[own] + 1
        overrun_ns = end[own] - np.maximum(end[first], end[second])
        spans_both = start[own] <= np.minimum(start[first], start[second])
        # One that began after them may only have lost a race, as two threads launched at once.
        result[stream[own]] = overrun_ns > np.where(spans_both, _HARMLESS_OVERRUN_NS, CLOCK_SLACK_NS)
    return result


def _untimed(table: Events, rows: Mask) -> Events:
    table = table.copy()
    table["start_ns"][rows], table["duration_ns"][rows] = NONE, 0
    return table
