"""Make pieces and spans fewer, so that they fit a page. What is long stays as it is."""

from __future__ import annotations

from itertools import groupby
from typing import NamedTuple

import numpy as np

from flagprof.analysis.lanes.division import Pieces
from flagprof.analysis.lanes.scene import Block, Label, Span
from flagprof.model.events import Integers, Mask
from flagprof.model.intervals import IntervalSet

_COARSER_BY = 1.5
_FEWEST_ENTRIES_FOR_SLIVERS = 1000
"""With fewer, slivers would take the room that the shape of the step needs."""
_SLIVER_SHARE = 0.02
"""Of the shortest piece that is a block by itself."""


class _Entries(NamedTuple):
    """Parallel arrays, in the order of the blocks."""

    block: Integers
    code: Integers
    time_ns: Integers


def blocks_of(pieces: Pieces, most_entries: int) -> list[Block]:
    """Short neighbours share a block, which keeps the time of each part, unless `drops_slivers`."""
    labels = list(pieces.labels)
    entries = _Entries(np.arange(len(pieces.codes)), pieces.codes, np.diff(pieces.cuts))
    plain_codes: dict[Label, int] = {}
    plain = np.array([plain_codes.setdefault(Label(each.part), len(labels) + len(plain_codes)) for each in labels])
    labels += plain_codes

    shortest_ns = max(int(pieces.cuts[-1]) // (4 * most_entries), 1)
    while len(entries.code) > most_entries and shortest_ns <= _COARSER_BY * pieces.cuts[-1] + 1:
        entries = _merged(pieces, plain, shortest_ns)
        if drops_slivers(most_entries):
            entries = _without_slivers(entries, _SLIVER_SHARE * min(shortest_ns, int(pieces.cuts[-1])))
        shortest_ns = int(shortest_ns * _COARSER_BY) + 1
    rows = zip(*(column.tolist() for column in entries), strict=True)
    return [[(labels[code], time_ns) for _, code, time_ns in own] for _, own in groupby(rows, key=lambda row: row[0])]


def drops_slivers(most_entries: int) -> bool:
    return most_entries < _FEWEST_ENTRIES_FOR_SLIVERS


def _merged(pieces: Pieces, plain: Integers, shortest_ns: int) -> _Entries:
    """`plain` has, for each code, that of its part without a note. A note stays where a piece is a block by itself."""
    block = _block_numbers(pieces.cuts, shortest_ns)
    keeps_note = np.array([bool(label.note) for label in pieces.labels])[pieces.codes] & (
        np.bincount(block)[block] == 1
    )
    codes = np.where(keeps_note, pieces.codes, plain[pieces.codes])
    count = int(plain.max()) + 1
    keys, entry = np.unique(block * count + codes, return_inverse=True)
    times_ns = np.zeros(len(keys), np.int64)
    np.add.at(times_ns, entry, np.diff(pieces.cuts))
    return _Entries(keys // count, keys % count, times_ns)


def _without_slivers(entries: _Entries, least_ns: float) -> _Entries:
    """A sliver's time goes to the entry before it. Then neighbours that are left with one and the same label join."""
    is_kept = entries.time_ns >= min(least_ns, entries.time_ns.max())
    entries = _led_by(entries, is_kept)
    is_alone = np.bincount(entries.block)[entries.block] == 1
    continues = is_alone[1:] & is_alone[:-1] & (entries.code[1:] == entries.code[:-1])
    return _led_by(entries, np.append(True, ~continues))


def _led_by(entries: _Entries, leads: Mask) -> _Entries:
    """Each of the chosen entries takes the time of those that follow it. The first takes what comes before it too."""
    firsts = np.flatnonzero(leads)
    times_ns = np.add.reduceat(entries.time_ns, np.append(0, firsts[1:]))
    return _Entries(entries.block[firsts], entries.code[firsts], times_ns)


def _block_numbers(cuts: Integers, shortest_ns: int) -> Integers:
    """A piece of that length is a block by itself. The others go by the cell of that length in which they begin."""
    is_long = np.diff(cuts) >= shortest_ns
    cell = cuts[:-1] // shortest_ns
    begins_block = is_long[1:] | is_long[:-1] | (cell[1:] != cell[:-1])
    return np.append(0, np.cumsum(begins_block))


def spans_of(starts_ns: Integers, ends_ns: Integers, most: int, bridged_ns: int) -> list[Span]:
    """Their union, joined across holes up to `bridged_ns`, and across the next shortest until `most` are left."""
    first_ns = int(starts_ns.min())
    last_ns = int(ends_ns.max())
    hole_starts, hole_ends = IntervalSet(starts_ns, ends_ns).holes(first_ns, last_ns)
    lengths_ns = hole_ends - hole_starts
    longest = np.argsort(-lengths_ns, kind="stable")[: most - 1]
    kept = np.sort(longest[lengths_ns[longest] > bridged_ns])
    starts = [first_ns, *hole_ends[kept].tolist()]
    ends = [*hole_starts[kept].tolist(), last_ns]
    return [Span(*pair) for pair in zip(starts, ends, strict=True)]
