"""Find a group, or a pair of hosts, that moves its data more slowly than its like."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean, median, median_low
from typing import NamedTuple

import numpy as np

from flagprof.analysis.job.arrays import Column, Floats, lowest_by, numbered
from flagprof.analysis.job.catalogue import KINDS, Numbers
from flagprof.analysis.job.job import Job
from flagprof.analysis.job.matching import Matching
from flagprof.model.collectives import Operation
from flagprof.model.events import NONE
from flagprof.model.groups import Kind

_SLOWER_BY = 2.0
"""A link is slow if it takes this many times as long as its like, in every step."""
_LEAST_SHARE = 0.01
"""And if that makes up this share of the step."""
_FEWEST_STEPS = 2
_TRANSFER = np.dtype([("link", "i4"), ("likeness", "i4"), ("step", "i4"), ("bytes", "f8"), ("time_ns", "i8")])
"""One collective. Its link, its likeness and its step are numbered from 0."""


@dataclass
class SlowLink:
    """Its fields are the command's JSON."""

    kind: Kind
    ranks: list[int]
    hosts: list[str]
    """Empty where they were not recorded."""
    times_slower: float
    lost_ns: float
    """How much longer its transfers take than those of its like, in a step."""


class _Link(NamedTuple):
    kind: Kind
    ranks: tuple[int, ...]
    hosts: tuple[str, ...]


class _Likeness(NamedTuple):
    """Transfers that should take equally long for each byte."""

    kind: Kind
    operation: Operation
    members: int
    hosts: int
    magnitude: int
    """The power of two of its size."""


def find_slow_links(job: Job) -> list[SlowLink]:
    """The one that loses most time first. Only collectives whose members were all recorded count."""
    links: Numbers[_Link] = Numbers()
    transfers = _transfers(job, links)
    if not len(transfers):
        return []
    transfers = _with_their_like(transfers)
    fastest, usual = _ns_per_byte(transfers)
    cells, firsts = numbered(transfers["link"], transfers["step"])
    measured_ns = np.bincount(cells, transfers["bytes"] * fastest).tolist()
    expected_ns = np.bincount(cells, transfers["bytes"] * usual).tolist()
    steps_of: defaultdict[int, list[tuple[float, float]]] = defaultdict(list)
    for index, measured, expected in zip(transfers["link"][firsts].tolist(), measured_ns, expected_ns, strict=True):
        steps_of[index].append((measured, expected))

    wall_ns = median(
        [step.wall_ns for rank in job.ranks.values() for step in rank.counted_steps if step.wall_ns] or [0]
    )
    slow = []
    by_index = list(links)
    for index, steps in steps_of.items():
        if len(steps) < _FEWEST_STEPS or any(measured < _SLOWER_BY * expected for measured, expected in steps):
            continue
        lost_ns = fmean(measured - expected for measured, expected in steps)
        if lost_ns > _LEAST_SHARE * wall_ns:
            link = by_index[index]
            times_slower = sum(measured for measured, _ in steps) / sum(expected for _, expected in steps)
            slow.append(SlowLink(link.kind, list(link.ranks), list(link.hosts), times_slower, lost_ns))
    return _one_for_each_pair_of_hosts(sorted(slow, key=lambda link: -link.lost_ns))


def _with_their_like(transfers: Column) -> Column:
    """Those whose likeness has several links, in the order of their likenesses."""
    likeness = transfers["likeness"]
    _, firsts = numbered(likeness, transfers["link"])
    kept = transfers[np.bincount(likeness[firsts])[likeness] > 1]
    in_order: Column = kept[np.argsort(numbered(kept["likeness"])[0], kind="stable")]
    return in_order


def _ns_per_byte(transfers: Column) -> tuple[Floats, Floats]:
    """For each transfer, what its link takes in that step, and what is usual for its like.

    The fastest transfer of a step is the one least disturbed by anything but the link.
    """
    cells, firsts = numbered(transfers["likeness"], transfers["link"], transfers["step"])
    fastest = lowest_by(cells, transfers["time_ns"] / transfers["bytes"], len(firsts))
    by_link: defaultdict[int, defaultdict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for (likeness, link), ns_per_byte in zip(
        transfers[["likeness", "link"]][firsts].tolist(), fastest.tolist(), strict=True
    ):
        by_link[likeness][link].append(ns_per_byte)
    usual = np.zeros(max(by_link, default=0) + 1)
    for likeness, links in by_link.items():
        usual[likeness] = median_low(map(median, links.values()))
    return fastest[cells], usual[transfers["likeness"]]


def _transfers(job: Job, links: Numbers[_Link]) -> Column:
    if not job.has_groups:
        return np.zeros(0, _TRANSFER)
    catalogue = next(iter(job.matchings.values())).table.catalogue
    sizes = catalogue.column(lambda message: message.bytes or 0, np.float64)
    likenesses: Numbers[_Likeness] = Numbers()
    known: dict[tuple[int, int, int, int], tuple[int, int]] = {}
    found = []
    for step, matching in enumerate(job.matchings.values()):
        table, sides, matches = matching.table, matching.sides, matching.sides.matches
        size = matches.highest(sizes[sides.entry])
        time_ns = matches.lowest(table.transfer_ns[sides.call])
        whole = np.flatnonzero(sides.is_whole & (size != 0) & (time_ns != 0))
        entry = sides.entry[matches.starts[whole]]
        # These settle a transfer's link and its likeness.
        traits = (
            catalogue.channel[entry],
            table.kind[sides.call[matches.starts[whole]]],
            catalogue.must_agree["operations"][entry] - NONE,
            np.frexp(size[whole])[1],
        )
        alike, firsts = numbered(*traits)
        pairs = []
        for first, key in zip(
            whole[firsts].tolist(), zip(*(each[firsts].tolist() for each in traits), strict=True), strict=True
        ):
            if key not in known:
                link, likeness = _describe(job, matching, first, magnitude=key[-1])
                known[key] = links[link], likenesses[likeness]
            pairs.append(known[key])
        transfers = np.zeros(len(whole), _TRANSFER)
        transfers["link"], transfers["likeness"] = np.array(pairs, np.int32).reshape(-1, 2)[alike].T
        transfers["step"], transfers["bytes"], transfers["time_ns"] = step, size[whole], time_ns[whole]
        found.append(transfers)
    return np.concatenate(found)


def _describe(job: Job, matching: Matching, match: int, magnitude: int) -> tuple[_Link, _Likeness]:
    table, sides = matching.table, matching.sides
    own = sides.matches.slice_of(match)
    ranks = sorted(table.ranks[row] for row in table.row[sides.call[own]].tolist())
    hosts = {host for rank in ranks if (host := job.ranks[rank].host)}
    kind = KINDS[table.kind[sides.call[own.start]]]
    operation = table.catalogue.messages[sides.entry[own.start]].operation
    if operation.is_point_to_point:
        operation = Operation.SEND
    return _Link(kind, tuple(ranks), tuple(sorted(hosts))), _Likeness(
        kind, operation, len(ranks), len(hosts), magnitude
    )


def _one_for_each_pair_of_hosts(links: list[SlowLink]) -> list[SlowLink]:
    """Groups between the same two hosts share a cause. The figures are those of the one that loses most."""
    merged: list[SlowLink] = []
    between: dict[tuple[str, ...], SlowLink] = {}
    for link in links:
        earlier = between.setdefault((link.kind, *link.hosts), link) if len(link.hosts) == 2 else link
        if earlier is link:
            merged.append(link)
        else:
            earlier.ranks = sorted({*earlier.ranks, *link.ranks})
    return merged
