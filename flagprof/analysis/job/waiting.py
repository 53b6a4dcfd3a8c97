"""Follow each wait back to the rank that it began with.

A rank waits for the member that comes last. That one may be late only because it had waited itself, since the two last
met. By as much as it waited longer than the first, the blame passes on to those that it waited for, and so on.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TypeVar

import numpy as np

from flagprof.analysis.job.arrays import Floats, Indexes, Runs, ratio
from flagprof.analysis.job.calls import CallTable
from flagprof.model.events import NONE, Integers

_MOST_ROUNDS = 500
_NEGLIGIBLE_SHARE = 1e-4
_WEIGHT_OF_A_USUAL_WAIT = 0.01
"""A wait that all replicas have, as in a pipeline's bubble, hardly explains why one of them is late."""

_Key = TypeVar("_Key")


@dataclass
class Sources:
    """Where waiting leads, summed over all the ranks that waited."""

    ranks: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    absent: defaultdict[tuple[int, ...], float] = field(default_factory=lambda: defaultdict(float))
    """What leads to a collective with members that were not recorded, by those members."""
    total_ns: float = 0

    def add(self, step: CallTable, stages: dict[int, int]) -> None:
        """Add the waiting of one step."""
        if not len(step):
            return
        blocked_wait_ns = step.blocked_wait_ns()
        undecided_ns = step.undecided_ns(blocked_wait_ns).astype(np.float64)
        wait_ns = blocked_wait_ns.astype(np.float64)
        kept_ns, lost_ns = _follow(step, wait_ns, undecided_ns, _weights(step, wait_ns + undecided_ns, stages))
        self.total_ns += wait_ns.sum()
        has_waited = step.awaited != NONE
        _add_to(self.ranks, step.ranks, step.row[step.awaited[has_waited]], kept_ns[has_waited])
        _add_to(self.absent, step.absences, step.absent, lost_ns)

    def share_of(self, rank: int) -> float | None:
        return self.ranks[rank] / self.total_ns if self.total_ns else None


def _add_to(totals: defaultdict[_Key, float], keys: list[_Key], indexes: Indexes, values: Floats) -> None:
    """Add each value to the total of the key that its index gives."""
    sums = np.array([totals[key] for key in keys], np.float64)
    np.add.at(sums, indexes, values)
    totals.update(zip(keys, sums.tolist(), strict=True))


def _follow(calls: CallTable, wait_ns: Floats, undecided_ns: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """For each call, the blame that stays with the rank it waited for, and the blame that ends at an absent member."""
    count = len(calls)
    awaited = np.where(calls.awaited == NONE, np.arange(count), calls.awaited)
    since = _first_since_last_meeting(calls)
    undecided_share = ratio(undecided_ns, wait_ns + undecided_ns)
    passed_share = _passed_share(_sums_since(wait_ns + undecided_ns, since), awaited, calls.wait_ns())
    # Only the calls that pass some blame on take part in the rounds. Each spreads it over a run of the awaited rank's.
    weight_before = _sums_since(weights, since)[awaited]
    passing = np.flatnonzero((passed_share > 0) & (weight_before > 0))
    starts, stops = since[awaited[passing]], awaited[passing]
    weight_before = weight_before[passing]
    kept_share = 1 - passed_share
    passed_share = passed_share[passing]

    kept_ns = np.zeros(count)
    lost_ns = np.zeros(count)
    blame_ns = wait_ns
    negligible_ns = _NEGLIGIBLE_SHARE * wait_ns.sum()
    has_undecided = undecided_share.any()
    for _ in range(_MOST_ROUNDS):
        if blame_ns.sum() <= negligible_ns:
            break
        kept_ns += blame_ns * kept_share
        per_weight = blame_ns[passing] * passed_share / weight_before
        ups_and_downs = np.bincount(starts, per_weight, count) - np.bincount(stops, per_weight, count)
        blame_ns = np.maximum(np.cumsum(ups_and_downs), 0) * weights
        if has_undecided:
            lost_ns += blame_ns * undecided_share
            blame_ns *= 1 - undecided_share
    return kept_ns + blame_ns, lost_ns


def _passed_share(held_before_ns: Floats, awaited: Indexes, wait_ns: Integers) -> Floats:
    """The share of each call's wait by which the awaited rank had been held longer."""
    return np.clip(ratio(held_before_ns[awaited] - held_before_ns, wait_ns), 0, 1)


def _first_since_last_meeting(calls: CallTable) -> Indexes:
    """For each call, the index of its rank's first call since it last met the same ranks."""
    partners = calls.catalogue.partners[calls.entry]
    order = np.argsort(partners, kind="stable")
    call = calls.call_of_messages()[order]
    row = calls.row[call]
    is_first_meeting = Runs.of(partners[order], row).positions() == 0
    since = np.empty(len(call), np.int64)
    since[order] = np.where(is_first_meeting, calls.bounds[row], np.roll(call, 1) + 1)
    return calls.batches().lowest(since)


def _weights(calls: CallTable, held_ns: Floats, stages: dict[int, int]) -> Floats:
    """For each call, by how much it held its rank longer than the same call held any of its replicas."""
    replicas: defaultdict[tuple[int | None, int], list[int]] = defaultdict(list)
    for rank, (start, stop) in zip(calls.ranks, pairwise(calls.bounds.tolist()), strict=True):
        replicas[stages.get(rank), stop - start].append(start)
    usual_ns = np.zeros(len(calls))
    for (_, count), starts in replicas.items():
        if len(starts) > 1:
            indexes = np.add.outer(starts, np.arange(count))
            usual_ns[indexes] = held_ns[indexes].min(axis=0)
    return held_ns - usual_ns + _WEIGHT_OF_A_USUAL_WAIT * usual_ns


def _sums_since(values: Floats, since: Indexes) -> Floats:
    """For each call, the sum from the call that `since` gives up to the one before itself."""
    before = np.append(0, np.cumsum(values))
    result: Floats = before[:-1] - before[since]
    return result
