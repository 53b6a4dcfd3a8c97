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


def first_claims(starts: Integers, stops: Integers) -> tuple[Integers, Integers]:
    """Each interval, less what one that began earlier covers. They stay in the order given, and may be empty."""
    order = np.argsort(starts, kind="stable")
    reached = np.maximum.accumulate(stops[order])
    claimed = np.empty_like(starts)
    claimed[order] = np.maximum(starts[order], np.concatenate([starts[order][:1], reached[:-1]]))
    return claimed, np.maximum(stops, claimed)


class IntervalSet:
    """The union of intervals."""

    def __init__(self, starts: Integers, stops: Integers) -> None:
        starts, stops = first_claims(starts, stops)
        order = np.flatnonzero(stops > starts)
        order = order[np.argsort(starts[order], kind="stable")]
        # An empty piece before all time spares every question a special case.
        self._starts = np.append(-FAR_FUTURE_NS, starts[order])
        self._stops = np.append(-FAR_FUTURE_NS, stops[order])
        lengths = self._stops - self._starts
        self._covered_before = np.cumsum(lengths) - lengths

    @classmethod
    def of(cls, table: Events) -> IntervalSet:
        return cls(table["start_ns"], ends(table))

    def union(self, other: IntervalSet) -> IntervalSet:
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
