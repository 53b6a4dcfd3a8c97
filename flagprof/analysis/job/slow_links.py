"""Find a group, or a pair of hosts, that moves its data more slowly than its like."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean, median, median_low
from typing import NamedTuple

from flagprof.analysis.job.job import Job
from flagprof.analysis.job.matching import Channel, Side
from flagprof.model.collectives import Operation
from flagprof.model.groups import Kind

_SLOWER_BY = 2.0
"""A link is slow if it takes this many times as long as its like, in every step."""
_LEAST_SHARE = 0.01
"""And if that makes up this share of the step."""
_FEWEST_STEPS = 2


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


class _Transfer(NamedTuple):
    step: int
    bytes: float
    time_ns: int


def find_slow_links(job: Job) -> list[SlowLink]:
    """The one that loses most time first. Only collectives whose members were all recorded count."""
    measured_ns: defaultdict[_Link, defaultdict[int, float]] = defaultdict(lambda: defaultdict(float))
    expected_ns: defaultdict[_Link, defaultdict[int, float]] = defaultdict(lambda: defaultdict(float))
    for links in _transfers(job).values():
        if len(links) < 2:
            continue
        # The fastest transfer of a step is the one least disturbed by anything but the link.
        fastest = {link: _fastest_by_step(transfers) for link, transfers in links.items()}
        usual_ns_per_byte = median_low(median(by_step.values()) for by_step in fastest.values())
        for link, transfers in links.items():
            for transfer in transfers:
                measured_ns[link][transfer.step] += transfer.bytes * fastest[link][transfer.step]
                expected_ns[link][transfer.step] += transfer.bytes * usual_ns_per_byte

    walls_ns = [step.wall_ns for rank in job.ranks.values() for step in rank.steps if step.wall_ns]
    slow = []
    for link, by_step in measured_ns.items():
        expected = expected_ns[link]
        if len(by_step) < _FEWEST_STEPS or any(by_step[step] < _SLOWER_BY * expected[step] for step in by_step):
            continue
        lost_ns = fmean(by_step[step] - expected[step] for step in by_step)
        if lost_ns > _LEAST_SHARE * median(walls_ns):
            times_slower = sum(by_step.values()) / sum(expected.values())
            slow.append(SlowLink(link.kind, list(link.ranks), list(link.hosts), times_slower, lost_ns))
    return _one_for_each_pair_of_hosts(sorted(slow, key=lambda link: -link.lost_ns))


def _fastest_by_step(transfers: list[_Transfer]) -> dict[int, float]:
    """In nanoseconds for each byte."""
    fastest: dict[int, float] = {}
    for transfer in transfers:
        ns_per_byte = transfer.time_ns / transfer.bytes
        fastest[transfer.step] = min(ns_per_byte, fastest.get(transfer.step, ns_per_byte))
    return fastest


def _transfers(job: Job) -> dict[_Likeness, dict[_Link, list[_Transfer]]]:
    found: defaultdict[_Likeness, defaultdict[_Link, list[_Transfer]]] = defaultdict(lambda: defaultdict(list))
    for step, matching in job.matchings.items():
        for channel, matches in matching.matches.items():
            for sides in matches:
                sizes = [side.message.bytes or 0 for side in sides]
                time_ns = min(side.call.transfer_ns or 0 for side in sides)
                if len(sides) < channel.size or not max(sizes) or not time_ns:
                    continue
                link = _link_of(job, sides)
                likeness = _likeness(channel, sides, link, max(sizes))
                found[likeness][link].append(_Transfer(step, max(sizes), time_ns))
    return {likeness: dict(links) for likeness, links in found.items()}


def _link_of(job: Job, sides: list[Side]) -> _Link:
    ranks = sorted(side.call.rank for side in sides)
    hosts = {host for rank in ranks if (host := job.ranks[rank].host)}
    return _Link(sides[0].call.kind, tuple(ranks), tuple(sorted(hosts)))


def _likeness(channel: Channel, sides: list[Side], link: _Link, size: int) -> _Likeness:
    operation = Operation.SEND if channel.is_point_to_point else sides[0].message.operation
    return _Likeness(link.kind, operation, channel.size, len(link.hosts), size.bit_length())


def _one_for_each_pair_of_hosts(links: list[SlowLink]) -> list[SlowLink]:
    """Groups between the same two hosts share a cause. The figures are those of the one that loses most."""
    merged: list[SlowLink] = []
    for link in links:
        same = (each for each in merged if len(link.hosts) == 2 and (each.kind, each.hosts) == (link.kind, link.hosts))
        if earlier := next(same, None):
            earlier.ranks = sorted({*earlier.ranks, *link.ranks})
        else:
            merged.append(link)
    return merged
