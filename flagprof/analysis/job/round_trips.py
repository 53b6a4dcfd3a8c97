"""Messages on the host do not end together, so even the shorter side may be mostly waiting, or other work.

From one side's start to the other's end is a time on two clocks. Add that of the quickest trip the other way, and the
clocks' offset cancels: what is left is no less than the transfer.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import pairwise

import numpy as np

from flagprof.analysis.job.calls import CallTable
from flagprof.analysis.job.sides import Sides
from flagprof.model.events import NONE

_Messages = list[tuple[int, int]]
"""The calls of each one's send and receive."""


class _Trips:
    def __init__(self, table: CallTable) -> None:
        self.row: list[int] = table.row.tolist()
        offset_ns = table.offset_ns
        self.start_ns: list[int] = offset_ns.tolist()
        self.end_ns: list[int] = (offset_ns + table.duration_ns).tolist()
        self.quickest_ns: dict[tuple[int, int], int] = {}
        """For ranks that exchange messages, the least time from one to the other, on their two clocks."""

    def time_ns(self, source: int, target: int) -> int:
        """From the start of one call to the end of the other."""
        return self.end_ns[target] - self.start_ns[source]

    def add(self, source: int, target: int, time_ns: int) -> None:
        pair = self.row[source], self.row[target]
        self.quickest_ns[pair] = min(time_ns, self.quickest_ns.get(pair, time_ns))


def shorten_by_round_trips(table: CallTable, sides: Sides) -> None:
    messages = _on_the_host(table, sides)
    if not messages:
        return
    trips = _quickest_trips(table, sides, messages)
    least_wait_ns = int(table.blocked_ns[np.array(messages)].min())
    for send, recv in messages:
        for later, earlier in ((send, recv), (recv, send)):
            back_ns = trips.quickest_ns.get((trips.row[earlier], trips.row[later]))
            if back_ns is None:
                continue
            round_trip_ns = trips.time_ns(later, earlier) + back_ns
            if round_trip_ns <= 0:
                if later == recv:  # The send was buffered, and ended before its receive began.
                    continue
                round_trip_ns = least_wait_ns  # The clocks have drifted.
            if round_trip_ns < table.transfer_ns[later]:
                table.transfer_ns[later] = table.transfer_ns[earlier] = round_trip_ns
                table.awaited[later] = NONE
                table.awaited[earlier] = later


def _on_the_host(table: CallTable, sides: Sides) -> _Messages:
    firsts = sides.matches.starts[sides.matches.lengths == 2]
    firsts = firsts[table.catalogue.ends_when_awaited[sides.entry[firsts]]]
    second_receives = table.catalogue.needs_the_others[sides.entry[firsts + 1]]
    sends = sides.call[np.where(second_receives, firsts, firsts + 1)]
    receives = sides.call[np.where(second_receives, firsts + 1, firsts)]
    return list(zip(sends.tolist(), receives.tolist(), strict=True))


def _quickest_trips(table: CallTable, sides: Sides, messages: _Messages) -> _Trips:
    trips = _Trips(table)
    partners: defaultdict[int, set[int]] = defaultdict(set)
    for send, recv in messages:
        trips.add(send, recv, trips.time_ns(send, recv))
        partners[trips.row[send]].add(trips.row[recv])
        partners[trips.row[recv]].add(trips.row[send])
    # A collective ends for all together, so it is a trip between any two members, in the time of its transfer.
    needs_the_others = table.catalogue.needs_the_others[sides.entry]
    for channel, (start, stop) in zip(sides.channel.tolist(), pairwise(sides.matches.bounds.tolist()), strict=True):
        if sides.channels[channel].is_point_to_point:
            continue
        calls = {trips.row[call]: call for call in sides.call[start:stop][needs_the_others[start:stop]].tolist()}
        for row, call in calls.items():
            for other in (calls[partner] for partner in partners[row] if partner in calls):
                trips.add(call, other, trips.end_ns[other] - trips.end_ns[call] + int(table.transfer_ns[call]))
    return trips
