"""Line up the members' messages in each channel, and tell where they cannot be the same collectives."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from flagprof.analysis.job.arrays import Indexes, Runs, numbered
from flagprof.analysis.job.calls import CallTable
from flagprof.analysis.job.catalogue import Channel
from flagprof.model.events import NONE, Mask


@dataclass
class Sides:
    """A side is one member's part in one collective. They are in order of channel, of collective and of rank."""

    call: Indexes
    """For each side, an index into the table of calls."""
    entry: Indexes
    """For each side, its message in the catalogue."""
    matches: Runs
    """The timed sides of each collective."""
    channel: Indexes
    """For each match, an index into `channels`."""
    channels: list[Channel]
    """In the order of their first use."""
    mismatches: dict[int, str]
    """By index: the channels that were left out, and why."""
    is_whole: Mask
    """For each match, whether it has a side for every member."""


def line_up(table: CallTable) -> Sides:
    """The k-th messages of a channel's members are one collective."""
    catalogue = table.catalogue
    is_known = catalogue.channel[table.entry] != NONE
    call = table.call_of_messages()[is_known]
    entry = table.entry[is_known]
    channel, firsts = numbered(catalogue.channel[entry])
    channels = [catalogue.channels[index] for index in catalogue.channel[entry[firsts]].tolist()]

    order = np.argsort(channel, kind="stable")
    call, entry, channel = call[order], entry[order], channel[order]
    of_one_rank = Runs.of(channel, table.row[call])
    mismatches = _in_members(table, channels, of_one_rank, call, entry, channel)

    position = of_one_rank.positions()
    order = np.argsort(channel * len(channel) + position, kind="stable")
    call, entry, channel, position = call[order], entry[order], channel[order], position[order]
    mismatches = _in_messages(table, Runs.of(channel, position), entry, channel) | mismatches

    is_kept = table.is_timed[call] & ~np.isin(channel, list(mismatches))
    matches = Runs.of(channel[is_kept], position[is_kept])
    call, entry = call[is_kept], entry[is_kept]
    return Sides(
        call=call,
        entry=entry,
        matches=matches,
        channel=channel[is_kept][matches.starts].astype(np.int32),
        channels=channels,
        mismatches=dict(sorted(mismatches.items())),
        is_whole=matches.lengths == catalogue.members[entry[matches.starts]],
    )


def _in_members(
    table: CallTable, channels: list[Channel], of_one_rank: Runs, call: Indexes, entry: Indexes, channel: Indexes
) -> dict[int, str]:
    """The mismatches in who made a channel's calls, and how many."""
    members = Runs.of(channel[of_one_rank.starts])
    rows = table.row[call[of_one_rank.starts]]
    counts = of_one_rank.lengths
    sizes = table.catalogue.members[entry[of_one_rank.starts[members.starts]]]
    is_outsider = of_one_rank.highest(table.catalogue.is_outsider[entry])
    has_outsider = (members.lengths > sizes) | members.highest(is_outsider)
    mismatches = dict.fromkeys(np.flatnonzero(has_outsider).tolist(), "a rank that is no member made some")

    has_groups = {table.ranks[row] for row in np.flatnonzero(np.bincount(rows)).tolist()}
    for index in np.flatnonzero(~has_outsider & ((members.lengths < sizes) | members.differ(counts))).tolist():
        own = members.slice_of(index)
        by_rank = {table.ranks[row]: count for row, count in zip(rows[own].tolist(), counts[own].tolist(), strict=True)}
        by_rank |= {rank: 0 for rank in channels[index].members or () if rank in has_groups and rank not in by_rank}
        fewest = min(by_rank, key=by_rank.__getitem__)
        most = max(by_rank, key=by_rank.__getitem__)
        if by_rank[fewest] != by_rank[most]:
            mismatches[index] = f"rank {most} has {by_rank[most]} and rank {fewest} has {by_rank[fewest]}"
    return mismatches


def _in_messages(table: CallTable, collectives: Runs, entry: Indexes, channel: Indexes) -> dict[int, str]:
    """The mismatches in what the members say of a collective. A channel's first one gives the reason."""
    differ = {name: collectives.differ(values[entry]) for name, values in table.catalogue.must_agree.items()}
    wrong = np.flatnonzero(np.any(list(differ.values()), axis=0))
    indexes, firsts = np.unique(channel[collectives.starts[wrong]], return_index=True)
    return {
        index: next(f"their {name} differ" for name in differ if differ[name][first])
        for index, first in zip(indexes.tolist(), wrong[firsts].tolist(), strict=True)
    }
