"""Compare a group of peers over their captured steps: who is late for the collectives, and why."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np

from flagprof.analysis.job import lateness
from flagprof.analysis.job.group_warnings import RANKS, GroupWarnings
from flagprof.analysis.job.job import Job
from flagprof.analysis.job.matching import Waits
from flagprof.analysis.job.members import Ranks
from flagprof.analysis.job.shared_steps import SharedStep, whole_on_all
from flagprof.analysis.job.standings import Cause, Comparison, Evidence, Standing, UnevenWork
from flagprof.analysis.job.workload import sign_of_more_work
from flagprof.config.selection import abridged, compact
from flagprof.model.step import Step

_MARGIN_BETWEEN_STAGES = 2
"""Among ranks of several stages, lateness that nothing explains must be this many times as large to count."""


@dataclass
class _Arrivals:
    """How late one rank was in each of its group's steps."""

    rank: int
    late_ns: list[int]
    late_steps: list[SharedStep]
    very_late_count: int

    @classmethod
    def of(cls, rank: int, steps: list[SharedStep]) -> _Arrivals:
        arrivals = cls(rank, late_ns=[], late_steps=[], very_late_count=0)
        for step in steps:
            late_ns = step.late_ns(rank)
            arrivals.late_ns.append(late_ns)
            if lateness.is_late(late_ns, step.wall_ns):
                arrivals.late_steps.append(step)
                if lateness.is_very_late(late_ns, step.wall_ns):
                    arrivals.very_late_count += 1
        return arrivals


class _Group:
    """Peers, over the steps in which they can be compared."""

    def __init__(self, peers: Ranks, steps: list[SharedStep], job: Job, noun: str) -> None:
        self._job = job
        self._noun = noun
        self._peers = peers
        self._steps = steps
        self._spans_stages = len({job.stages.get(number, rank.pipeline_stage) for number, rank in peers.items()}) > 1
        self._name = compact(peers)
        self._short_name = abridged(peers)
        self._wall_ns = fmean(step.wall_ns for step in steps)
        self.arrivals = [_Arrivals.of(rank, steps) for rank in peers]
        self._very_late_count = sum(arrivals.very_late_count for arrivals in self.arrivals)
        self._middles: dict[tuple[int, ...], list[tuple[int, int]]] = {}

    def standing(self, arrivals: _Arrivals) -> Standing:
        times = [step.times[arrivals.rank] for step in self._steps]
        input_ns = [step.input_ns for step in times if step.input_ns is not None]
        waits = self._waits(arrivals.rank)
        wait_ns = self._wait_ns(arrivals.rank, waits)
        transfer_ns = None if wait_ns is None else fmean([step.collective_ns for step in times]) - wait_ns
        return Standing(
            rank=arrivals.rank,
            host=self._peers[arrivals.rank].host,
            group=self._name,
            steps=len(times),
            late_steps=len(arrivals.late_steps),
            late_ns=max(fmean(arrivals.late_ns), 0),
            wall_ns=fmean([step.wall_ns for step in times]),
            wait_ns=wait_ns,
            transfer_ns=transfer_ns,
            compute_ns=fmean([step.compute_ns for step in times]),
            input_ns=fmean(input_ns) if input_ns else None,
            stage=self._job.stages.get(arrivals.rank),
            is_bound=wait_ns is not None and any(each.bound_calls for each in waits),
        )

    def _waits(self, rank: int) -> list[Waits]:
        if not self._job.has_groups:
            return []
        return [self._job.matchings[step.number].waits[rank] for step in self._steps]

    def _wait_ns(self, rank: int, waits: list[Waits]) -> float | None:
        """Without groups, the peer with the least time in collectives stands for the transfer. A stage waits too."""
        if any(each.calls_with_partners for each in waits):
            return sum(each.blocked_wait_ns for each in waits) / len(self._steps)
        if self._job.stages or len(self._peers) < 2:
            return None
        return fmean(step.times[rank].collective_ns - step.transfer_ns for step in self._steps)

    def sign_of_more_work(self, arrivals: _Arrivals) -> Evidence | None:
        """Against the peer with the usual time of computing, in the steps in which the rank is late."""
        numbers = tuple(step.number for step in arrivals.late_steps)
        if numbers not in self._middles:
            self._middles[numbers] = self._middle_by_compute(arrivals.late_steps)
        lower, upper = self._middles[numbers]
        own = sum(step.times[arrivals.rank].compute_ns for step in arrivals.late_steps), self._places[arrivals.rank]
        # Without the rank itself, the middle moves up if the rank is in the lower half.
        _, place = upper if own <= lower else lower
        return sign_of_more_work(self._peers[arrivals.rank], self._peers[self.arrivals[place].rank], set(numbers))

    @cached_property
    def _places(self) -> dict[int, int]:
        return {rank: place for place, rank in enumerate(self._peers)}

    def _middle_by_compute(self, steps: list[SharedStep]) -> list[tuple[int, int]]:
        """The two peers in the middle, each as its time of computing in these steps and its place among the peers."""
        compute_ns = np.zeros(len(self._peers), np.int64)
        for step in steps:
            compute_ns += step.all_compute_ns
        middle = (len(self._peers) - 2) // 2
        places = np.argsort(compute_ns, kind="stable")[middle : middle + 2].tolist()
        return [(int(compute_ns[place]), place) for place in places]

    def is_straggler(self, arrivals: _Arrivals) -> bool:
        if len(self._peers) < 2:
            return False
        if lateness.is_steadily_late(arrivals.late_ns, self._wall_ns) and not self._may_be_its_stage(arrivals):
            return True
        mean_of_others = (self._very_late_count - arrivals.very_late_count) / (len(self._peers) - 1)
        return lateness.is_often_very_late(arrivals.very_late_count, mean_of_others)

    def _may_be_its_stage(self, arrivals: _Arrivals) -> bool:
        """Healthy stages that run the same kernels still wait somewhat differently, so a little less proves nothing."""
        if not self._spans_stages or _measured_cause(arrivals):
            return False
        return not lateness.is_steadily_late(arrivals.late_ns, _MARGIN_BETWEEN_STAGES * self._wall_ns)

    def remarks(self, arrivals: _Arrivals) -> list[str]:
        """What stands out about a rank that is no straggler."""
        rank = arrivals.rank
        who = f"{self._noun.capitalize()} {rank}"
        others_very_late = self._very_late_count - arrivals.very_late_count
        if arrivals.very_late_count > 0 and others_very_late == 0:
            worst = max(arrivals.late_steps, key=lambda step: step.late_ns(rank))
            return [f"{who} was late once, by {worst.late_ns(rank) / 1e6:.2f} ms in step {worst.number}."]
        if lateness.is_steadily_late(arrivals.late_ns, self._wall_ns):
            return [
                f"{who} waits {fmean(arrivals.late_ns) / 1e6:.2f} ms a step less than its peers in other stages. "
                "That alone names no straggler, since healthy stages can differ by that much."
            ]
        early_ns = [-late_ns for late_ns in arrivals.late_ns]
        others_are_steadily_late = lateness.is_steadily_late(early_ns, self._wall_ns)
        if others_are_steadily_late:
            return [
                f"{who} waits {fmean(early_ns) / 1e6:.2f} ms a step longer than most of "
                f"{self._noun}(s) {self._short_name}: they are late together, or it has less work."
            ]
        return []


def compare_peers(groups: list[Ranks], job: Job, result: Comparison) -> None:
    """Add the standing of each rank to `result`, or a warning that says why its group cannot be compared."""
    warnings = GroupWarnings()
    has_other_stages = len(set(job.stages.values())) > 1
    for peers in groups:
        if steps := _comparable_steps(peers, job, has_other_stages, result.noun, warnings):
            _compare(peers, steps, job, result, warnings)
    result.warnings += warnings.lines()


def _compare(peers: Ranks, steps: list[SharedStep], job: Job, result: Comparison, warnings: GroupWarnings) -> None:
    if len(steps) > 1:
        result.conclusive |= len(peers) > 1
    elif len(peers) > 1:
        warnings.add(f"Rank(s) {RANKS} share one step, which cannot tell a straggler from chance.", peers)
    group = _Group(peers, steps, job, result.noun)
    for arrivals in group.arrivals:
        standing = group.standing(arrivals)
        if group.is_straggler(arrivals):
            standing.cause = _cause(arrivals, warnings)
        else:
            result.remarks += group.remarks(arrivals)
        if standing.cause is Cause.COMPUTE and (evidence := group.sign_of_more_work(arrivals)):
            standing.cause = None
            _add_uneven_work(result, standing, evidence)
        result.add(standing)


def _add_uneven_work(result: Comparison, standing: Standing, evidence: Evidence) -> None:
    for uneven in result.uneven_work:
        if uneven.evidence is evidence:
            uneven.ranks.append(standing.rank)
            uneven.late_ns = max(uneven.late_ns, standing.late_ns)
            return
    result.uneven_work.append(UnevenWork([standing.rank], standing.late_ns, evidence))


def _comparable_steps(
    peers: Ranks, job: Job, has_other_stages: bool, noun: str, warnings: GroupWarnings
) -> list[SharedStep]:
    """The steps that are whole and have collectives on all peers. What is left out gets a warning."""
    names = f"{noun}(s) {RANKS}"
    whole = whole_on_all(peers)
    captured = {step.step for rank in peers.values() for step in rank.captured_steps}
    left_out = captured.difference(whole)
    if left_out:
        warnings.add(f"Step(s) {abridged(left_out)} are not whole on all of {names}, and are left out.", peers)
    if len(peers) < 2 and not has_other_stages:
        warnings.add(f"{names.capitalize()} cannot be compared: no other rank does the same work.", peers)
        return []
    candidates = [SharedStep.of(number, steps, bool(job.stages)) for number, steps in whole.items()]
    comparable = [step for step in candidates if step is not None]
    if not comparable:
        steps = [step for by_rank in whole.values() for step in by_rank.values()]
        warnings.add(f"{names.capitalize()} cannot be compared: {_why_not_comparable(steps)}.", peers)
    return comparable


def _why_not_comparable(steps: list[Step]) -> str:
    if any(step.collective_ns is None for step in steps):
        return "the time in collectives was not recorded"
    return "no shared step has collectives"


def _cause(arrivals: _Arrivals, warnings: GroupWarnings) -> Cause:
    """The host, unless something that was measured explains the lateness."""
    if cause := _measured_cause(arrivals):
        return cause
    rank = arrivals.rank
    if any(step.excess_input_ns(rank) is None for step in arrivals.late_steps):
        warnings.add(
            f"The time spent loading data was not recorded, so rank {RANKS} may be waiting for its input.", [rank]
        )
    return Cause.HOST


def _measured_cause(arrivals: _Arrivals) -> Cause | None:
    """Compute or input, where the rank's excess of it explains the steps in which it was late."""
    rank = arrivals.rank
    late_ns = 0
    excess_ns = {Cause.COMPUTE: 0.0, Cause.INPUT: 0.0}
    for step in arrivals.late_steps:
        late_ns += step.late_ns(rank)
        excess_ns[Cause.COMPUTE] += step.excess_compute_ns(rank)
        excess_ns[Cause.INPUT] += step.excess_input_ns(rank) or 0
    largest = max(excess_ns, key=lambda cause: excess_ns[cause])
    return largest if lateness.explains(excess_ns[largest], late_ns) else None
