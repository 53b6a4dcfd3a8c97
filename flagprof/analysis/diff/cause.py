"""Find the ranks that make the others wait on one side of a diff, and not on the other."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean, median

from flagprof.analysis.diff.means import Metric
from flagprof.analysis.diff.metrics import confidence_among
from flagprof.analysis.diff.own_time import OwnTimes, Spent
from flagprof.analysis.diff.pairing import Pairing
from flagprof.analysis.diff.verdicts import SideName
from flagprof.analysis.job import lateness
from flagprof.analysis.job.layout import world_size_of
from flagprof.analysis.job.standings import Cause
from flagprof.analysis.statistics import CONFIDENCE, margin

_LEAST_SHARE_OF_THE_CHANGE = 1 / 3
"""Ranks whose lateness is less of the change in wall time are not what the answer should open with."""
_LEAST_SHARE_OF_THE_LATEST = 0.5
"""A rank is named beside the latest if it is at least this late."""
_MORE_WORK_SHARE = 0.05
"""A stage that launches this much more than it did, beyond what the others do, was given more work."""


@dataclass
class Holdup:
    """The diff's `cause`. Times are for a step."""

    ranks: list[int]
    stage: int | None
    """Set where they are a whole stage."""
    part: Cause
    side: SideName
    """The side on which they make the others wait. It is the base where the fault has gone."""
    late_ns: float
    """How much more time of their own they take there, beyond any change that all ranks share."""
    wait_ns: float
    """How much longer the others spend in collectives there."""
    more_calls: float | None
    """For a stage with more work: how many more kernels each of its ranks launches, or operators with no GPU."""
    other_ranks: list[int]
    """Ranks that are about as late, in another part."""


class _Growth:
    """What each rank takes more on the slower side than on the faster."""

    def __init__(self, faster: OwnTimes, slower: OwnTimes, ranks: list[int]) -> None:
        self.faster = faster
        self.slower = slower
        self._own_ns = {rank: self.of(rank, lambda spent: spent.own_ns) for rank in ranks}
        self.on_time = sorted(ranks, key=self._own_ns.__getitem__)[: (len(ranks) + 1) // 2]
        """The half of the ranks whose own time grew least."""
        self.wait_ns = self._usual(lambda rank: self.of(rank, lambda spent: spent.held_ns))
        self._usual_own_ns = self._usual(self._own_ns.__getitem__)
        self._usual_compute_ns = self._usual(lambda rank: self.of(rank, lambda spent: spent.compute_ns))
        self._usual_input_ns = self._usual(lambda rank: self.of(rank, lambda spent: spent.input_ns or 0))
        self._compute_share = self._usual(lambda rank: self._share(rank, lambda spent: spent.compute_ns))
        self._calls_share = self._usual(lambda rank: self._share(rank, lambda spent: spent.calls))
        self._leads = faster.leads_over(self.on_time), slower.leads_over(self.on_time)

    def of(self, rank: int, figure: Callable[[Spent], float]) -> float:
        return self.slower.mean(rank, figure) - self.faster.mean(rank, figure)

    def late_ns(self, rank: int) -> float:
        """A rank is not late because the others became faster, or because all kernels slowed by the same share."""
        shared_ns = self._usual_own_ns + self._shared_compute_ns(rank) - self._usual_compute_ns
        return self._own_ns[rank] - max(shared_ns, 0)

    def noise_ns(self, rank: int, confidence: float) -> float | None:
        faster, slower = self._leads
        return margin(faster[rank], slower[rank], confidence)

    def part(self, rank: int) -> Cause:
        excess_ns = {Cause.COMPUTE: self.of(rank, lambda spent: spent.compute_ns) - self._shared_compute_ns(rank)}
        # Where one side did not record the loading, its usual time would pass for a change.
        if self.knows_input:
            input_ns = self.of(rank, lambda spent: spent.input_ns or 0)
            excess_ns[Cause.INPUT] = input_ns - max(self._usual_input_ns, 0)
        largest = max(excess_ns, key=excess_ns.__getitem__)
        return largest if lateness.explains(excess_ns[largest], self.late_ns(rank)) else Cause.HOST

    @property
    def knows_input(self) -> bool:
        return self.faster.records_input and self.slower.records_input

    def has_more_work(self, rank: int) -> bool:
        return self._share(rank, lambda spent: spent.calls) - max(self._calls_share, 0) >= _MORE_WORK_SHARE

    def _shared_compute_ns(self, rank: int) -> float:
        """By how much its compute would have grown, had it grown as that of the others did."""
        in_proportion_ns = self._compute_share * self.faster.mean(rank, lambda spent: spent.compute_ns)
        return max(in_proportion_ns, self._usual_compute_ns, 0)

    def _share(self, rank: int, figure: Callable[[Spent], float]) -> float:
        before = self.faster.mean(rank, figure)
        return self.of(rank, figure) / before if before else 0

    def _usual(self, figure_of_rank: Callable[[int], float]) -> float:
        return median(map(figure_of_rank, self.on_time))


def find(pairing: Pairing, wall: Metric, transfer_delta_ns: float | None, warnings: list[str]) -> Holdup | None:
    """None unless the step's time changed, and some ranks' own time explains it beyond their noise."""
    ranks = [rank for rank in dict.fromkeys(pairing.ranks) if rank is not None]
    # Traces with no rank, and the devices of one rank, have no number to be blamed by.
    if len(ranks) < max(2, len(pairing.ranks)) or not pairing.has_one_layout:
        return None
    if not wall.delta or not wall.base or wall.noise is None:
        return None
    is_beyond_noise = abs(wall.delta) > wall.noise
    if not is_beyond_noise and not lateness.is_late(abs(wall.delta), wall.base):
        return None
    if transfer_delta_ns is not None and transfer_delta_ns / wall.delta > 1 - _LEAST_SHARE_OF_THE_CHANGE:
        return None
    sides = OwnTimes.of_sides(pairing)
    if sides is None:
        return None
    base, new = sides
    growth = _Growth(base, new, ranks) if wall.delta > 0 else _Growth(new, base, ranks)

    least_ns = max(_LEAST_SHARE_OF_THE_CHANGE * abs(wall.delta), lateness.least_late_ns(wall.base) / 2)
    # Where the step's own change may be chance, the latest of many ranks must do more than pass one test.
    confidence = CONFIDENCE if is_beyond_noise else confidence_among(len(ranks))
    late = _late_ranks(growth, ranks, pairing.stages, least_ns, confidence)
    if not late or growth.wait_ns < least_ns:
        return None
    holdup = _describe(growth, late, pairing, SideName.NEW if wall.delta > 0 else SideName.BASE)
    if holdup.part is Cause.HOST and not growth.knows_input:
        warnings.append("The time spent loading data was not recorded on both sides, so the cause may be the input.")
    return holdup


def _late_ranks(
    growth: _Growth, ranks: list[int], stages: dict[int, list[int]], least_ns: float, confidence: float
) -> list[int]:
    """The latest first. Empty unless that one is clearly late."""
    late_ns = {rank: growth.late_ns(rank) for rank in ranks}
    latest_ns = max(late_ns.values())
    candidates = {rank for rank in ranks if late_ns[rank] >= _LEAST_SHARE_OF_THE_LATEST * latest_ns > 0}
    candidates = candidates.difference(growth.on_time)
    # Nobody waits for a rank whose delay is hidden behind that of a peer which was late all along.
    for peers in stages.values() or [ranks]:
        held_ns = {rank: growth.slower.mean(rank, lambda spent: spent.held_ns) for rank in peers}
        if of_others_ns := [held_ns[rank] for rank in peers if rank not in candidates]:
            least_held_ns = min(of_others_ns)
            for rank in candidates.intersection(peers):
                late_ns[rank] = min(late_ns[rank], least_held_ns - held_ns[rank])

    def is_late(rank: int, by_ns: float, confidence: float) -> bool:
        noise_ns = growth.noise_ns(rank, confidence)
        return noise_ns is not None and growth.late_ns(rank) > noise_ns and late_ns[rank] - noise_ns / 2 >= by_ns

    if not any(is_late(rank, least_ns, confidence) for rank in candidates):
        return []
    late = [rank for rank in sorted(candidates) if is_late(rank, 0, CONFIDENCE)]
    return sorted(late, key=lambda rank: -late_ns[rank])


def _describe(growth: _Growth, late: list[int], pairing: Pairing, side: SideName) -> Holdup:
    part = growth.part(late[0])
    ranks = sorted(rank for rank in late if growth.part(rank) is part)
    holdup = Holdup(
        ranks=ranks,
        stage=None,
        part=part,
        side=side,
        late_ns=fmean(map(growth.late_ns, ranks)),
        wait_ns=growth.wait_ns,
        more_calls=None,
        other_ranks=sorted(set(late).difference(ranks)),
    )
    stage = next((stage for stage, members in pairing.stages.items() if members == ranks), None)
    if stage is None:
        return holdup
    if all(map(growth.has_more_work, ranks)):
        holdup.more_calls = fmean(growth.of(rank, lambda spent: spent.calls) for rank in ranks)
    # One rank's delay may be its machine's. It stands for its stage if it has more to do, or computes there alone.
    has_all_ranks = world_size_of([pairing.base.first_rank, pairing.new.first_rank]) == len(pairing.ranks)
    if len(ranks) > 1 or holdup.more_calls or (part is Cause.COMPUTE and has_all_ranks):
        holdup.stage = stage
    return holdup
