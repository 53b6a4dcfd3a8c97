"""Tell when ranks in one folder are not of one job."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from flagprof.analysis.job.matching import Matching, Side
from flagprof.analysis.job.members import Ranks
from flagprof.model.groups import AXES

_SLACK_NS = 2_000_000
_SLACK_SHARE = 0.02
"""Clocks drift, and a host's range may end late. So times fit within `_SLACK_NS` and this share of the step."""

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
    compared: Counter[Pair] = Counter()
    misfits: Counter[Pair] = Counter()
    for step in steps:
        for pair, fits in _pairs_that_fit(step).items():
            compared[pair] += 1
            misfits[pair] += not fits
    # A clock may jump once, but the times of two jobs differ in step after step.
    conflicts = {pair for pair, count in misfits.items() if 2 * count > compared[pair]}
    if not conflicts:
        return set()
    everyone = {rank for pair in compared for rank in pair}
    largest = max(_connected(everyone, compared.keys() - conflicts), key=len)
    # A stranger may fit one neighbour by chance. It is then in more conflicts than any of those that it does not fit.
    inner = Counter(rank for pair in conflicts if largest.issuperset(pair) for rank in pair)
    most = max(inner.values(), default=0)
    return (everyone - largest) | {rank for rank, count in inner.items() if count == most}


def _pairs_that_fit(step: Matching) -> dict[Pair, bool]:
    """Whether some offset between two ranks' clocks has each of them begin before the other ends, every time."""
    lead_ns: dict[Pair, int] = {}  # The least by which the first rank's clock must be ahead of the second's.
    length_ns = 0
    for matches in step.matches.values():
        for sides in matches:
            for one, other in _neighbours(sides):
                assert one.call.timing
                assert other.call.timing
                other_end_ns = other.call.timing.offset_ns + other.call.timing.duration_ns
                length_ns = max(length_ns, other_end_ns)
                if other.needs_the_others:
                    pair = one.call.rank, other.call.rank
                    least_ns = one.call.timing.offset_ns - other_end_ns
                    lead_ns[pair] = max(least_ns, lead_ns.get(pair, least_ns))
    slack_ns = _SLACK_NS + _SLACK_SHARE * length_ns
    return {
        (one, other): least_ns + lead_ns[other, one] <= slack_ns
        for (one, other), least_ns in lead_ns.items()
        if one < other and (other, one) in lead_ns
    }


def _neighbours(sides: list[Side]) -> Iterator[tuple[Side, Side]]:
    """Each side with the two after it, both ways round. That keeps the others connected around one stranger."""
    for index, side in enumerate(sides):
        for later in sides[index + 1 : index + 3]:
            yield side, later
            yield later, side


def _connected(ranks: set[int], pairs: set[Pair]) -> list[set[int]]:
    """The sets of ranks that the pairs join, the one with the lowest rank first."""
    set_of = {rank: {rank} for rank in sorted(ranks)}
    for one, other in pairs:
        smaller, larger = sorted((set_of[one], set_of[other]), key=len)
        if smaller is not larger:
            larger |= smaller
            set_of.update(dict.fromkeys(smaller, larger))
    return list({id(each): each for each in set_of.values()}.values())
