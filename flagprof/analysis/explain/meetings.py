"""Who has to wait for whom in each matched collective of a step, and how long its transfer takes after that.

This needs one clock for the step. Collectives end at about the same time for all their members, which gives it.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from dataclasses import dataclass, field
from enum import IntEnum
from statistics import median_low

from flagprof.analysis.job.matching import Call, Matching, Side

_MOST_ADJUSTMENTS = 20


class _Closeness(IntEnum):
    """How well a collective's ends tell two clocks apart. The best is first."""

    ALL_END_TOGETHER = 0
    ON_DEVICE = 1
    ON_HOST = 2


@dataclass
class Meeting:
    """One collective. None of its members ends before all of `awaited` have begun."""

    members: list[Call]
    awaited: list[Call]


@dataclass
class Meetings:
    starts_ns: dict[int, int]
    """When each rank's step starts, on the common clock."""
    first_start_ns: int = 0
    meetings: list[Meeting] = field(default_factory=list)
    complete_ns: dict[Call, int] = field(default_factory=dict)
    """For each member, how long after its own start the last of those that it needs had come."""

    @classmethod
    def of(cls, matching: Matching, ranks: set[int]) -> Meetings:
        """Of these ranks. The others only tell when a transfer began."""
        matches = [sides for each in matching.matches.values() for sides in each if len(sides) > 1]
        matches = [sides for sides in matches if any(side.call.rank in ranks for side in sides)]
        result = cls(_starts_by_ends(matches, list(matching.calls)))
        result._keep_causes_first(matches)
        for sides in matches:
            result._add(sides, ranks)
        result.first_start_ns = min((result.starts_ns[rank] for rank in ranks if rank in result.starts_ns), default=0)
        return result

    def _add(self, sides: list[Side], ranks: set[int]) -> None:
        """A small message or a broadcast may be on its way before its receiver has come."""
        first_end_ns = min(self._end_ns(side.call) for side in sides)
        awaited = [side.call for side in sides if _is_needed(side, sides) or self._start_ns(side.call) <= first_end_ns]
        last_ns = max(self._start_ns(call) for call in awaited)
        members = [side.call for side in sides if side.call.rank in ranks]
        for call in members:
            late_ns = max(last_ns - self._start_ns(call), 0)
            self.complete_ns[call] = max(late_ns, self.complete_ns.get(call, 0))
        if awaited := [call for call in awaited if call.rank in ranks]:
            self.meetings.append(Meeting(members, awaited))

    def _keep_causes_first(self, matches: list[list[Side]]) -> None:
        """Move a rank later where it would otherwise be done before a member that it needs has begun."""
        for _ in range(_MOST_ADJUSTMENTS):
            before = dict(self.starts_ns)
            for sides in matches:
                needed_ns = [self._start_ns(side.call) for side in sides if _is_needed(side, sides)]
                last_ns = max(needed_ns, default=None)
                for side in sides:
                    if last_ns is not None and side.needs_the_others:
                        self.starts_ns[side.call.rank] += max(last_ns - self._end_ns(side.call), 0)
            if before == self.starts_ns:
                return

    def _start_ns(self, call: Call) -> int:
        return self.starts_ns[call.rank] + _span(call)[0]

    def _end_ns(self, call: Call) -> int:
        return self.starts_ns[call.rank] + _span(call)[1]


def _is_needed(side: Side, sides: list[Side]) -> bool:
    """Whether the others cannot end without this one: a sender, or any member of an all-reduce and its like."""
    if side.message.operation.is_point_to_point:
        return not side.needs_the_others
    return sides[0].needs_the_others


def _starts_by_ends(matches: list[list[Side]], ranks: list[int]) -> dict[int, int]:
    """Each rank is placed against one that is placed already, by the best collectives that any such pair shares."""
    neighbours: defaultdict[int, list[tuple[_Closeness, int, int]]] = defaultdict(list)
    for (closeness, one, other), distance_ns in _distances(matches).items():
        neighbours[one].append((closeness, other, distance_ns))
        neighbours[other].append((closeness, one, -distance_ns))
    starts_ns: dict[int, int] = {}
    for first in ranks:
        candidates = [(_Closeness.ALL_END_TOGETHER, first, 0)]
        while candidates:
            _, rank, start_ns = heapq.heappop(candidates)
            if rank not in starts_ns:
                starts_ns[rank] = start_ns
                for closeness, other, distance_ns in neighbours[rank]:
                    heapq.heappush(candidates, (closeness, other, start_ns + distance_ns))
    return starts_ns


def _distances(matches: list[list[Side]]) -> dict[tuple[_Closeness, int, int], int]:
    """For pairs of ranks, by how much the second one's step starts after the first one's."""
    between_ends: defaultdict[tuple[_Closeness, int, int], list[int]] = defaultdict(list)
    trips: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
    for sides in matches:
        first, *others = sorted(sides, key=lambda side: side.call.rank)
        if first.message.ends_when_awaited:
            send, recv = (side.call for side in sorted(sides, key=lambda side: side.needs_the_others))
            trips[send.rank, recv.rank].append(_span(recv)[1] - _span(send)[0])
            continue
        closeness = _Closeness.ALL_END_TOGETHER
        if not all(side.needs_the_others for side in sides):
            closeness = _Closeness.ON_DEVICE
        for other in others:
            between_ends[closeness, first.call.rank, other.call.rank].append(
                _span(first.call)[1] - _span(other.call)[1]
            )
    distances = {key: median_low(values) for key, values in between_ends.items()}
    for (sender, receiver), there_ns in trips.items():
        # The quickest trips each way are taken to be equally long, and a trip with none back to take no time.
        back_ns = min(trips.get((receiver, sender), [-min(there_ns)]))
        distances[_Closeness.ON_HOST, sender, receiver] = (back_ns - min(there_ns)) // 2
    return distances


def _span(call: Call) -> tuple[int, int]:
    assert call.timing
    return call.timing.offset_ns, call.timing.offset_ns + call.timing.duration_ns
