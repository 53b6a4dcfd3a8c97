"""When each rank's step starts, on one clock. Collectives end at about the same time for all members, which tells."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from flagprof.analysis.explain.attendance import Attendance
from flagprof.analysis.job.arrays import Runs
from flagprof.model.events import FAR_FUTURE_NS, Integers

_MOST_ADJUSTMENTS = 20
_CHECKED_AT_ONCE = 128
"""Collectives. After an adjustment, the later ones among them are checked again."""


class _Closeness(IntEnum):
    """How well a collective's ends tell two clocks apart. The best is first."""

    ALL_END_TOGETHER = 0
    ON_DEVICE = 1
    ON_HOST = 2


_Distance = tuple[int, int, int, int]
"""A closeness, two rows, and by how much the second one's step starts after the first one's."""


def starts_of(members: Attendance, rows: int) -> Integers:
    """One for each row of ranks."""
    starts_ns = _by_ends(members, rows)
    for _ in range(_MOST_ADJUSTMENTS):
        if not _put_causes_first(members, starts_ns):
            break
    return starts_ns


def _by_ends(members: Attendance, rows: int) -> Integers:
    """Each rank is placed against one that is placed already, by the best collectives that any such pair shares."""
    neighbours: defaultdict[int, list[tuple[int, int, int]]] = defaultdict(list)
    for closeness, one, other, distance_ns in (*_between_ends(members), *_by_trips(members)):
        neighbours[one].append((closeness, other, distance_ns))
        neighbours[other].append((closeness, one, -distance_ns))
    starts_ns: dict[int, int] = {}
    for first in range(rows):
        candidates: list[tuple[int, int, int]] = [(_Closeness.ALL_END_TOGETHER, first, 0)]
        while candidates:
            _, row, start_ns = heapq.heappop(candidates)
            if row not in starts_ns:
                starts_ns[row] = start_ns
                for closeness, other, distance_ns in neighbours[row]:
                    heapq.heappush(candidates, (closeness, other, start_ns + distance_ns))
    return np.array([starts_ns[row] for row in range(rows)], np.int64)


def _between_ends(members: Attendance) -> Iterator[_Distance]:
    """The median distance between the ends of a collective's first member and of each other."""
    collectives = members.collectives
    firsts = collectives.spread(collectives.starts)
    others = np.flatnonzero((firsts != np.arange(len(firsts))) & ~members.ends_when_awaited[firsts])
    if not len(others):
        return
    end_together = collectives.spread(collectives.lowest(members.needs_the_others))
    closeness = np.where(end_together[others], _Closeness.ALL_END_TOGETHER, _Closeness.ON_DEVICE)
    distances_ns = members.end_ns[firsts[others]] - members.end_ns[others]
    columns = np.array([closeness, members.row[firsts[others]], members.row[others], distances_ns])
    columns = columns[:, np.lexsort(columns[::-1])]
    pairs = Runs.of(*columns[:-1])
    yield from zip(*columns[:, pairs.starts + (pairs.lengths - 1) // 2].tolist(), strict=True)


def _by_trips(members: Attendance) -> Iterator[_Distance]:
    """Of messages on the host. The quickest trips each way are taken to be equally long."""
    firsts = members.collectives.starts[members.ends_when_awaited[members.collectives.starts]]
    receives_first = members.needs_the_others[firsts]
    sends, recvs = firsts + receives_first, firsts + ~receives_first
    pairs = zip(members.row[sends].tolist(), members.row[recvs].tolist(), strict=True)
    quickest_ns: dict[tuple[int, int], int] = {}
    for pair, trip_ns in zip(pairs, (members.end_ns[recvs] - members.start_ns[sends]).tolist(), strict=True):
        quickest_ns[pair] = min(trip_ns, quickest_ns.get(pair, trip_ns))
    for (sender, receiver), there_ns in quickest_ns.items():
        back_ns = quickest_ns.get((receiver, sender), -there_ns)  # A trip with none back is taken to take no time.
        yield _Closeness.ON_HOST, sender, receiver, (back_ns - there_ns) // 2


def _put_causes_first(members: Attendance, starts_ns: Integers) -> bool:
    """Move a rank later where it would be done before a member that it needs has begun. Tells whether any moved."""
    bounds = members.collectives.bounds
    has_moved = False
    first = 0
    while first < len(members.collectives):
        ahead = bounds[first : first + _CHECKED_AT_ONCE + 1]
        collectives = Runs(ahead - ahead[0])
        own = slice(ahead[0], ahead[-1])
        rows = members.row[own]
        begun_ns = np.where(members.is_needed[own], starts_ns[rows] + members.start_ns[own], -FAR_FUTURE_NS)
        early_ns = collectives.spread(collectives.highest(begun_ns)) - starts_ns[rows] - members.end_ns[own]
        early_ns = np.where(members.needs_the_others[own], np.maximum(early_ns, 0), 0)
        wrong = np.flatnonzero(collectives.highest(early_ns))
        if len(wrong):
            moved = collectives.slice_of(int(wrong[0]))
            starts_ns[rows[moved]] += early_ns[moved]
            has_moved = True
            first += int(wrong[0]) + 1
        else:
            first += len(collectives)
    return has_moved
