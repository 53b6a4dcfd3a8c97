"""Follow each wait back to the rank that it began with.

A rank waits for the member that comes last. That one may be late only because it had waited itself, since the two last
met. By as much as it waited longer than the first, the blame passes on to those that it waited for, and so on.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from flagprof.analysis.job.matching import Call, Matching
from flagprof.model.events import NONE

_MOST_ROUNDS = 500
_NEGLIGIBLE_SHARE = 1e-4
_WEIGHT_OF_A_USUAL_WAIT = 0.01
"""A wait that all replicas have, as in a pipeline's bubble, hardly explains why one of them is late."""

_Floats = NDArray[np.float64]


@dataclass
class Sources:
    """Where waiting leads, summed over all the ranks that waited."""

    ranks: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    absent: defaultdict[tuple[int, ...], float] = field(default_factory=lambda: defaultdict(float))
    """What leads to a collective with members that were not recorded, by those members."""
    total_ns: float = 0

    def add(self, step: Matching, stages: dict[int, int]) -> None:
        """Add the waiting of one step."""
        calls = [call for own in step.calls.values() for call in own]
        if not calls:
            return
        wait_ns = np.array([call.blocked_wait_ns for call in calls], np.float64)
        undecided_ns = np.array([call.undecided_ns for call in calls], np.float64)
        kept_ns, lost_ns = _follow(calls, wait_ns, undecided_ns, _weights(step, stages))
        self.total_ns += wait_ns.sum()
        for call, kept, lost in zip(calls, kept_ns.tolist(), lost_ns.tolist(), strict=True):
            if call.awaited:
                self.ranks[call.awaited.rank] += kept
            if lost:
                self.absent[call.absent] += lost

    def share_of(self, rank: int) -> float | None:
        return self.ranks[rank] / self.total_ns if self.total_ns else None


def _follow(calls: list[Call], wait_ns: _Floats, undecided_ns: _Floats, weights: _Floats) -> tuple[_Floats, _Floats]:
    """For each call, the blame that stays with the rank it waited for, and the blame that ends at an absent member."""
    index_of = {call: index for index, call in enumerate(calls)}
    own = np.arange(len(calls))
    awaited = np.array([index_of[call.awaited or call] for call in calls])
    since = _first_since_last_meeting(calls)
    held_ns = wait_ns + undecided_ns
    held_before_ns = _sums(held_ns, since, own)
    full_wait_ns = np.array([call.wait_ns for call in calls], np.float64)
    passed_share = np.clip(_ratio(held_before_ns[awaited] - held_before_ns, full_wait_ns), 0, 1)
    weight_before = _sums(weights, since, own)
    undecided_share = _ratio(undecided_ns, held_ns)

    kept_ns = np.zeros(len(calls))
    lost_ns = np.zeros(len(calls))
    blame_ns = wait_ns
    for _ in range(_MOST_ROUNDS):
        if blame_ns.sum() <= _NEGLIGIBLE_SHARE * wait_ns.sum():
            break
        kept_ns += blame_ns * (1 - passed_share)
        # Each call spreads what it passes on over a run of the awaited rank's calls: a step up, and a step down.
        per_weight = _ratio(blame_ns * passed_share, weight_before[awaited])
        steps = np.bincount(since[awaited], per_weight, len(calls)) - np.bincount(awaited, per_weight, len(calls))
        arrived_ns = np.maximum(np.cumsum(steps), 0) * weights
        lost_ns += arrived_ns * undecided_share
        blame_ns = arrived_ns * (1 - undecided_share)
    return kept_ns + blame_ns, lost_ns


def _first_since_last_meeting(calls: list[Call]) -> NDArray[np.int64]:
    """For each call, the index of its rank's first call since it last met the same ranks."""
    since = np.zeros(len(calls), np.int64)
    rank = NONE
    first = 0
    last_meeting: dict[object, int] = {}
    for index, call in enumerate(calls):
        if call.rank != rank:
            rank = call.rank
            first = index
            last_meeting = {}
        partners = [message.group.ranks if message.peer is None else message.peer for message in call.messages]
        since[index] = min(last_meeting.get(partner, first) for partner in partners)
        last_meeting |= dict.fromkeys(partners, index + 1)
    return since


def _weights(step: Matching, stages: dict[int, int]) -> _Floats:
    """For each call, by how much it held its rank longer than the same call held any of its replicas."""
    held_ns = {
        rank: np.array([call.blocked_wait_ns + call.undecided_ns for call in calls], np.float64)
        for rank, calls in step.calls.items()
    }
    likeness = {rank: (stages.get(rank), len(calls)) for rank, calls in step.calls.items()}
    least_ns: dict[tuple[int | None, int], _Floats] = {}
    for rank, own_ns in held_ns.items():
        least_ns[likeness[rank]] = np.minimum(own_ns, least_ns.get(likeness[rank], own_ns))
    replicas = Counter(likeness.values())
    weights = []
    for rank, own_ns in held_ns.items():
        usual_ns = least_ns[likeness[rank]] if replicas[likeness[rank]] > 1 else 0
        weights.append(own_ns - usual_ns + _WEIGHT_OF_A_USUAL_WAIT * usual_ns)
    return np.concatenate(weights)


def _sums(values: _Floats, starts: NDArray[np.int64], stops: NDArray[np.int64]) -> _Floats:
    before = np.append(0, np.cumsum(values))
    result: _Floats = before[stops] - before[starts]
    return result


def _ratio(above: _Floats, below: _Floats) -> _Floats:
    """0 where there is nothing below."""
    result: _Floats = np.divide(above, below, out=np.zeros(len(above)), where=below > 0)
    return result
