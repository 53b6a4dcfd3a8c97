"""Tell when ranks in one folder are not of one job."""

from __future__ import annotations

from collections import Counter
from itertools import compress

import numpy as np

from flagprof.analysis.job.arrays import Indexes, Runs
from flagprof.analysis.job.joining import joined_sets
from flagprof.analysis.job.matching import Matching
from flagprof.analysis.job.members import Ranks
from flagprof.model.events import Mask
from flagprof.model.groups import AXES

_SLACK_NS = 2_000_000
_SLACK_SHARE = 0.02
"""Clocks drift, and a host's range may end late. So times fit within `_SLACK_NS` and this share of the step."""
_NO_LEAD_NS = np.iinfo(np.int64).min

Pair = tuple[int, int]


def by_description(ranks: Ranks) -> set[int]:
    """The ranks whose job has another size or layout than that of most."""
    strangers: set[int] = set()
    stated: list[dict[int, int | None]] = [{number: rank.world_size for number, rank in ranks.items()}]
    stated += [{number: rank.place.layout.get(axis) for number, rank in ranks.items()} for axis in AXES]
    for sizes in stated:
        known = {number: size for number, size in sizes.items() if size is not None and number not in strangers}
        if known:
            usual, _ = Counter(known.values()).most_common(1)[0]
            strangers |= {number for number, size in known.items() if size != usual}
    return strangers


def by_steps(ranks: Ranks) -> set[int]:
    """The ranks that share no step with those that have the most common one."""
    steps = {number: {step.step for step in rank.counted_steps} for number, rank in ranks.items() if not rank.whole}
    if not steps:
        return set()
    usual, _ = Counter(step for own in steps.values() for step in sorted(own)).most_common(1)[0]
    shared = set().union(*(own for own in steps.values() if usual in own))
    return {number for number, own in steps.items() if own.isdisjoint(shared)}


def by_timing(steps: list[Matching]) -> set[int]:
    """The ranks that cannot have run at the same time as the largest set of those that fit together."""
    compared_in_steps = [_pairs_that_fit(step) for step in steps]
    if all(fits.all() for _, fits in compared_in_steps):
        return set()
    compared: Counter[Pair] = Counter()
    misfits: Counter[Pair] = Counter()
    for step, (rows, fits) in zip(steps, compared_in_steps, strict=True):
        ranks = step.table.ranks
        pairs = [(min(ranks[one], ranks[other]), max(ranks[one], ranks[other])) for one, other in rows.tolist()]
        compared.update(pairs)
        misfits.update(compress(pairs, ~fits))
    # A clock may jump once, but the times of two jobs differ in step after step.
    conflicts = {pair for pair, count in misfits.items() if 2 * count > compared[pair]}
    if not conflicts:
        return set()
    everyone = {rank for pair in compared for rank in pair}
    fitting = joined_sets(compared.keys() - conflicts)
    largest = max((fitting.get(rank, {rank}) for rank in sorted(everyone)), key=len)
    # A stranger may fit one neighbour by chance. It is then in more conflicts than any of those that it does not fit.
    inner = Counter(rank for pair in conflicts if largest.issuperset(pair) for rank in pair)
    most = max(inner.values(), default=0)
    return (everyone - largest) | {rank for rank, count in inner.items() if count == most}


def _pairs_that_fit(step: Matching) -> tuple[Indexes, Mask]:
    """Whether some offset between two ranks' clocks has each of them begin before the other ends, every time.

    Gives the pairs that can be compared, as rows of the step's table, and the answer for each.
    """
    table, sides = step.table, step.sides
    row = table.row[sides.call].astype(np.int64)
    start_ns = table.offset_ns[sides.call]
    end_ns = start_ns + table.duration_ns[sides.call]
    needs_the_others = table.catalogue.needs_the_others[sides.entry]
    length_ns = end_ns[sides.matches.spread(sides.matches.lengths > 1)].max(initial=0)

    earlier, later = _neighbours(sides.matches)
    pair = row[earlier] * len(table.ranks) + row[later]
    order = np.argsort(pair, kind="stable")
    earlier, later = earlier[order], later[order]
    pairs = Runs.of(pair[order])
    is_compared = np.ones(len(pairs), bool)
    leads_ns = np.zeros(len(pairs), np.int64)  # The least by which each rank's clock must be ahead of the other's.
    for one, other in ((earlier, later), (later, earlier)):
        counts = needs_the_others[other]
        is_compared &= pairs.highest(counts)
        leads_ns += pairs.highest(np.where(counts, start_ns[one] - end_ns[other], _NO_LEAD_NS))
    firsts = pairs.starts[is_compared]
    fits = leads_ns[is_compared] <= _SLACK_NS + _SLACK_SHARE * length_ns
    return np.column_stack([row[earlier[firsts]], row[later[firsts]]]), fits


def _neighbours(matches: Runs) -> tuple[Indexes, Indexes]:
    """Each side with the two after it. That keeps the others connected around one stranger."""
    position = matches.positions()
    seconds, thirds = (np.flatnonzero(position >= distance).astype(np.int32) for distance in (1, 2))
    return np.append(seconds - 1, thirds - 2), np.append(seconds, thirds)
