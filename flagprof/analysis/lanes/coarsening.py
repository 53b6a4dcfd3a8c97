"""Make pieces and spans fewer, so that they fit a page. What is long stays as it is."""

from __future__ import annotations

from itertools import groupby

import numpy as np

from flagprof.analysis.lanes.division import Pieces
from flagprof.analysis.lanes.scene import Block, Label, Span
from flagprof.model.events import Integers
from flagprof.model.intervals import IntervalSet

_COARSER_BY = 1.5


def blocks_of(pieces: Pieces, most_entries: int) -> list[Block]:
    """Short neighbours share a block, which keeps the time of each part. No time moves to another part."""
    lengths_ns = np.diff(pieces.cuts)
    if len(lengths_ns) <= most_entries:
        rows = zip(pieces.codes.tolist(), lengths_ns.tolist(), strict=True)
        return [[(pieces.labels[code], time_ns)] for code, time_ns in rows]

    plain = list(dict.fromkeys(Label(label.part) for label in pieces.labels))
    part = np.array([plain.index(Label(label.part)) for label in pieces.labels])[pieces.codes]
    shortest_ns = max(int(pieces.cuts[-1]) // (4 * most_entries), 1)
    while True:
        block = _block_numbers(pieces.cuts, shortest_ns)
        keys, entry = np.unique(block * len(plain) + part, return_inverse=True)
        if len(keys) <= most_entries or shortest_ns > pieces.cuts[-1]:
            break
        shortest_ns = int(shortest_ns * _COARSER_BY) + 1

    times_ns = np.zeros(len(keys), np.int64)
    np.add.at(times_ns, entry, lengths_ns)
    sizes = np.bincount(block)
    first_codes = pieces.codes[np.cumsum(sizes) - sizes]
    entries = zip(keys.tolist(), times_ns.tolist(), strict=True)
    blocks = []
    for number, own in groupby(entries, key=lambda each: each[0] // len(plain)):
        if sizes[number] == 1:
            blocks.append([(pieces.labels[first_codes[number]], time_ns) for _, time_ns in own])
        else:
            blocks.append([(plain[key % len(plain)], time_ns) for key, time_ns in own])
    return blocks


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
