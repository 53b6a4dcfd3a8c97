"""GPU records whose times cannot be true. One of them can outweigh all the rest of a step."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from flagprof.model.categories import COMMUNICATION, categorise
from flagprof.model.events import FAR_FUTURE_NS, NONE, Events, Integers, Mask
from flagprof.model.timeline import Timeline

CLOCK_SLACK_NS = 5_000_000
"""How far the GPU's clock may be from the host's in a healthy trace."""
_HARMLESS_OVERRUN_NS = 500_000
"""Tracers round, and some let a kernel's end run a little into the tiny kernels after it."""
_MOST_ROUNDED_AWAY = 0.1
"""The largest share of kernels that rounding to microseconds can leave with no duration."""


@dataclass
class ImpossibleTimes:
    """Which kernels and which copies have a time that cannot be true."""

    kernels: Mask
    copies: Mask

    @classmethod
    def find(cls, timeline: Timeline) -> ImpossibleTimes:
        trace = timeline.trace
        # In a mixed trace, ids and streams of different devices collide, so nothing follows from them.
        if trace.info.is_mixed or not trace.has_gpu_work:
            return cls(np.zeros(len(trace.kernels), bool), np.zeros(len(trace.copies), bool))
        kernels = _before_launch(trace.kernels, timeline.kernel_launch_ns) | _without_duration(trace.kernels)
        copies = _before_launch(trace.copies, timeline.copy_launch_ns)
        late_kernels, late_copies = _overtaken(timeline, kernels)
        return cls(kernels | late_kernels, copies | late_copies)

    def any(self) -> bool:
        return bool(self.kernels.any() or self.copies.any())

    def removed_from(self, timeline: Timeline) -> Timeline:
        """The same timeline, in which these rows still count but have no timing."""
        if not self.any():
            return timeline
        trace = timeline.trace
        kernels = _untimed(trace.kernels, self.kernels)
        copies = _untimed(trace.copies, self.copies)
        return Timeline(replace(trace, kernels=kernels, copies=copies), timeline.marks, timeline)


def _before_launch(table: Events, launch_ns: Integers) -> Mask:
    known = (table["start_ns"] != NONE) & (launch_ns != NONE)
    result: Mask = known & (table["start_ns"] < launch_ns - CLOCK_SLACK_NS)
    return result


def _without_duration(kernels: Events) -> Mask:
    """No kernel takes no time. But a tracer that writes whole microseconds rounds a few of them down to none."""
    zero: Mask = (kernels["start_ns"] != NONE) & (kernels["duration_ns"] == 0)
    has_whole_microseconds = not (kernels["duration_ns"] % 1000).any()
    is_rounded = has_whole_microseconds and zero.sum() <= _MOST_ROUNDED_AWAY * len(kernels)
    return np.zeros_like(zero) if is_rounded else zero


class _Times(NamedTuple):
    """When each of some rows was launched, began and ended."""

    launches: Integers
    starts: Integers
    stops: Integers

    @classmethod
    def of(cls, table: Events, launch_ns: Integers, rows: Integers | Mask) -> _Times:
        starts = table["start_ns"][rows]
        return cls(launch_ns[rows], starts, starts + table["duration_ns"][rows])


def _overtaken(timeline: Timeline, left_out: Mask) -> tuple[Mask, Mask]:
    """The kernels and the copies that last beyond later kernels of their stream, which runs its work in order."""
    trace = timeline.trace
    kernels = trace.kernels
    copies = trace.copies
    launch_ns = timeline.kernel_launch_ns if len(trace.calls) else kernels["start_ns"]
    usable = (kernels["start_ns"] != NONE) & (launch_ns != NONE) & ~left_out
    # Collectives are taken apart, since a format that names no streams puts them on one lane with what they overlap.
    collective_names = [i for i in trace.name_indexes(kernels) if categorise(trace.strings[i]) == COMMUNICATION]
    is_collective = np.isin(kernels["name"], collective_names)
    # A copy on lane 0 may be one whose stream is not known.
    usable_copies = (copies["start_ns"] != NONE) & (timeline.copy_launch_ns != NONE) & (copies["lane"] > 0)

    late_kernels = np.zeros(len(kernels), bool)
    late_copies = np.zeros(len(copies), bool)
    for rows in _streams(kernels, np.flatnonzero(usable), launch_ns, is_collective):
        stream = _Times.of(kernels, launch_ns, rows)
        late_kernels[rows] = _outlasts(stream, stream)
        first = kernels[rows[0]]
        own = usable_copies & (copies["process"] == first["process"]) & (copies["lane"] == first["lane"])
        own &= np.isin(copies["device"], (first["device"], NONE))
        if own.any():
            sound = _Times.of(kernels, launch_ns, rows[~late_kernels[rows]])
            late_copies[own] |= _outlasts(_Times.of(copies, timeline.copy_launch_ns, own), sound)
    return late_kernels, late_copies


def _streams(kernels: Events, rows: Integers, launch_ns: Integers, is_collective: Mask) -> list[Integers]:
    """These rows, parted by stream and in the order of their launches."""
    if not len(rows):
        return []
    columns = kernels["process"], kernels["device"], kernels["lane"], is_collective
    keys = [column for column in columns if (column != column[0]).any()]
    rows = rows[np.lexsort([column[rows] for column in (kernels["start_ns"], launch_ns, *keys)])]
    changes = np.any([np.diff(key[rows]) != 0 for key in keys], axis=0)
    return np.split(rows, np.flatnonzero(changes) + 1)


def _outlasts(work: _Times, stream: _Times) -> Mask:
    """Which of `work` end after the next two kernels of `stream` have ended, or long after the third has begun.

    One is not enough, because a kernel may let the next begin early.
    """
    never = np.full(3, FAR_FUTURE_NS)  # Stands for the three kernels that the stream's last ones have no more of.
    starts = np.concatenate([stream.starts, never])
    stops = np.concatenate([stream.stops, never])
    # The kernels of one graph may run side by side.
    first = np.searchsorted(stream.launches, work.launches, side="right")
    overrun_ns = work.stops - np.maximum(stops[:-1], stops[1:])[first]
    # One that began after them may only have lost a race, as two threads launched at once.
    spans_both = work.starts <= np.minimum(starts[:-1], starts[1:])[first]
    after_two: Mask = (overrun_ns > CLOCK_SLACK_NS) | (spans_both & (overrun_ns > _HARMLESS_OVERRUN_NS))
    into_third: Mask = work.stops - starts[2:][first] > CLOCK_SLACK_NS
    return after_two | into_third


def _untimed(table: Events, rows: Mask) -> Events:
    table = table.copy()
    table["start_ns"][rows] = NONE
    table["duration_ns"][rows] = 0
    return table
