"""Arithmetic on half-open intervals of integer nanoseconds."""

from __future__ import annotations

import numpy as np

from flagprof.model.events import FAR_FUTURE_NS, NONE, Events, Integers, Mask, ends


def parents(table: Events) -> Integers:
    """For each host event, the innermost other one on its thread that holds it, or NONE."""
    order = np.lexsort((-table["duration_ns"], table["start_ns"], table["lane"], table["process"]))
    ordered = table[order]
    end = ends(ordered)
    same_thread = np.zeros(len(table), bool)
    same_thread[1:] = (np.diff(ordered["lane"]) == 0) & (np.diff(ordered["process"]) == 0)
    # Begin with the event before, and jump to that one's candidate until one is found that ends late enough.
    parent = np.where(same_thread, np.arange(len(table)) - 1, NONE)
    rows = np.flatnonzero(parent != NONE)
    while len(rows):
        ends_too_early = (parent[rows] != NONE) & (end[parent[rows]] < end[rows])
        rows = rows[ends_too_early]
        parent[rows] = parent[parent[rows]]
    result = np.empty(len(table), np.int64)
    result[order] = np.where(parent == NONE, NONE, order[parent])
    return result


def self_times(table: Events, times: Integers | None = None) -> Integers:
    """Each host event's duration, or its entry in `times`, less that of the events directly inside it."""
    if times is None:
        times = table["duration_ns"]
    inside = np.zeros(len(table) + 1, np.int64)  # The extra entry takes the events that have no parent.
    np.add.at(inside, parents(table), times)
    result: Integers = np.maximum(times - inside[:-1], 0)
    return result


def unclaimed_from(starts: Integers, stops: Integers) -> Integers:
    """For intervals in the order of their starts: each one's start, or the last stop of those before it if later."""
    reached = np.concatenate([starts[:1], stops[:-1]])
    np.maximum.accumulate(reached, out=reached)
    np.maximum(starts, reached, out=reached)
    return reached


def _pieces(starts: Integers, stops: Integers) -> tuple[Integers, Integers]:
    """The same times as intervals in order, of which no two overlap."""
    if (starts[1:] < starts[:-1]).any():
        order = np.argsort(starts, kind="stable")
        starts, stops = starts[order], stops[order]
    starts = unclaimed_from(starts, stops)
    has_length = stops > starts
    # An empty piece before all time spares every question a special case.
    return np.append(-FAR_FUTURE_NS, starts[has_length]), np.append(-FAR_FUTURE_NS, stops[has_length])


class IntervalSet:
    """The union of intervals."""

    def __init__(self, starts: Integers, stops: Integers) -> None:
        self._starts, self._stops = _pieces(starts, stops)
        self._covered_before = np.zeros(len(self._starts), np.int64)
        np.cumsum(self._stops[:-1] - self._starts[:-1], out=self._covered_before[1:])

    @classmethod
    def of(cls, table: Events) -> IntervalSet:
        return cls(table["start_ns"], ends(table))

    def union(self, other: IntervalSet) -> IntervalSet:
        if len(other._starts) == 1:  # It has only the empty piece.
            return self
        return IntervalSet(np.append(self._starts, other._starts), np.append(self._stops, other._stops))

    def holds(self, times: Integers) -> Mask:
        """Which of the times are covered."""
        result: Mask = times < self._stops[np.searchsorted(self._starts, times, side="right") - 1]
        return result

    def between(self, starts: Integers, stops: Integers) -> Integers:
        """How much of each interval is covered."""
        return self._until(stops) - self._until(starts)

    def holes(self, start: int, stop: int) -> tuple[Integers, Integers]:
        """The parts of one interval that are not covered."""
        rows = slice(np.searchsorted(self._stops, start, side="right"), np.searchsorted(self._starts, stop))
        hole_starts = np.append(start, self._stops[rows])
        hole_stops = np.append(self._starts[rows], stop)
        has_length = hole_stops > hole_starts
        return hole_starts[has_length], hole_stops[has_length]

    def _until(self, times: Integers) -> Integers:
        """How much is covered before each time."""
        piece = np.searchsorted(self._starts, times, side="right") - 1
        result: Integers = self._covered_before[piece] + np.minimum(times, self._stops[piece]) - self._starts[piece]
        return result
