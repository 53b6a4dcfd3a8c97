"""Find each collective on all its members, and split its time into waiting and transfer.

A collective ends for all its members together, so the one that comes last spends the least time in it. That time is
the transfer, and the rest of each member's time is waiting. Only durations are compared, so no clocks need agree.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from flagprof.analysis.job.arrays import Indexes, lowest_by
from flagprof.analysis.job.calls import CallTable
from flagprof.analysis.job.catalogue import Catalogue, Channel, Numbers
from flagprof.analysis.job.round_trips import shorten_by_round_trips
from flagprof.analysis.job.sides import Sides, line_up
from flagprof.model.events import NONE, Mask
from flagprof.model.exchanges import Exchanges


class Waits(NamedTuple):
    """What the calls of one rank in one step add up to."""

    blocked_wait_ns: int
    calls_with_partners: int
    bound_calls: int


@dataclass
class Matching:
    """One step of a job."""

    table: CallTable
    sides: Sides

    @cached_property
    def mismatches(self) -> dict[Channel, str]:
        """The channels that were left out, and why."""
        return {self.sides.channels[index]: reason for index, reason in self.sides.mismatches.items()}

    @cached_property
    def waits(self) -> dict[int, Waits]:
        """By rank."""
        table = self.table
        sums = map(table.sums_by_rank, (table.blocked_wait_ns(), table.has_partner, table.is_bound))
        return dict(zip(table.ranks, map(Waits, *(each.values() for each in sums)), strict=True))

    def has(self, rank: int) -> bool:
        return rank in self.table.exchanges


def match(steps: dict[int, dict[int, Exchanges]], world_size: int | None) -> dict[int, Matching]:
    """`steps` has the exchanges by step number, and then by rank."""
    catalogue = Catalogue(steps.values(), world_size)
    matchings = {}
    for (number, exchanges), first_entries in zip(steps.items(), catalogue.first_entries, strict=True):
        table = CallTable(exchanges, catalogue, first_entries)
        sides = line_up(table)
        _split(table, sides)
        _note_absent_members(table, sides)
        shorten_by_round_trips(table, sides)
        matchings[number] = Matching(table, sides)
    return matchings


def _split(table: CallTable, sides: Sides) -> None:
    """A batch takes part in several matches, and keeps the first of those with the shortest transfer."""
    matches = sides.matches
    last = matches.spread(sides.call[matches.first_lowest(table.duration_ns[sides.call])])
    transfer_ns = table.duration_ns[last]
    is_shortest = transfer_ns == lowest_by(sides.call, transfer_ns, len(table))[sides.call]
    kept = _first_of_each_call(table, sides, np.flatnonzero(is_shortest))
    calls = sides.call[kept]
    table.is_matched[calls] = True
    table.transfer_ns[calls] = transfer_ns[kept]
    table.awaited[calls] = np.where(last[kept] == calls, NONE, last[kept])
    table.has_partner[sides.call[matches.spread(matches.lengths > 1)]] = True


def _note_absent_members(table: CallTable, sides: Sides) -> None:
    matches = sides.matches
    lacks_some = ~sides.is_whole
    table.is_bound[sides.call[matches.spread(lacks_some)]] = True

    absences: Numbers[tuple[int, ...]] = Numbers({(): 0})
    by_present: dict[tuple[int, bytes], int] = {}
    rows = table.row[sides.call]
    of_matches = np.zeros(len(matches), np.int32)
    for index, channel in zip(np.flatnonzero(lacks_some).tolist(), sides.channel[lacks_some].tolist(), strict=True):
        present = rows[matches.slice_of(index)]
        key = channel, present.tobytes()
        if key not in by_present:
            absent = set(sides.channels[channel].members or ()) - {table.ranks[row] for row in present.tolist()}
            by_present[key] = absences[tuple(sorted(absent))]
        of_matches[index] = by_present[key]
    of_sides = matches.spread(of_matches)
    kept = _first_of_each_call(table, sides, np.flatnonzero(of_sides))
    table.absent[sides.call[kept]] = of_sides[kept]
    table.absences = list(absences)


def _first_of_each_call(table: CallTable, sides: Sides, chosen: Indexes) -> Indexes:
    """Of the sides with these indexes."""
    calls = sides.call[chosen]
    is_first: Mask = chosen == lowest_by(calls, chosen, len(table))[calls]
    return chosen[is_first]
