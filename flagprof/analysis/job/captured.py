"""Compare a group of peers over their captured steps: who is late for the collectives, and why."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import fmean

from flagprof.analysis.job import lateness
from flagprof.analysis.job.peers import Ranks
from flagprof.analysis.job.shared_steps import SharedStep, whole_on_all
from flagprof.analysis.job.standings import Cause, Comparison, Standing
from flagprof.config.selection import compact
from flagprof.model.summary import Step

_EXPLAINED_SHARE = 0.5
"""Compute or input is the cause where the rank's excess of it makes up this share of its lateness."""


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
    """Two or more peers, over the steps in which they can be compared."""

    def __init__(self, peers: Ranks, steps: list[SharedStep]) -> None:
        self._peers = peers
        self._steps = steps
        self._name = compact(peers)
        self._wall_ns = fmean(step.wall_ns for step in steps)
        self._transfer_ns = fmean(step.transfer_ns for step in steps)
        self.arrivals = [_Arrivals.of(rank, steps) for rank in peers]
        self._very_late_count = sum(arrivals.very_late_count for arrivals in self.arrivals)

    def standing(self, arrivals: _Arrivals) -> Standing:
        times = [step.times[arrivals.rank] for step in self._steps]
        input_ns = [step.input_ns for step in times if step.input_ns is not None]
        return Standing(
            rank=arrivals.rank,
            host=self._peers[arrivals.rank].host,
            group=self._name,
            steps=len(times),
            late_steps=len(arrivals.late_steps),
            late_ns=max(fmean(arrivals.late_ns), 0),
            wall_ns=fmean([step.wall_ns for step in times]),
            wait_ns=fmean([step.collective_ns for step in times]) - self._transfer_ns,
            transfer_ns=self._transfer_ns,
            compute_ns=fmean([step.compute_ns for step in times]),
            input_ns=fmean(input_ns) if input_ns else None,
        )

    def is_straggler(self, arrivals: _Arrivals) -> bool:
        if lateness.is_steadily_late(arrivals.late_ns, self._wall_ns):
            return True
        mean_of_others = (self._very_late_count - arrivals.very_late_count) / (len(self._peers) - 1)
        return lateness.is_often_very_late(arrivals.very_late_count, mean_of_others)

    def remarks(self, arrivals: _Arrivals) -> list[str]:
        """What stands out about a rank that is no straggler."""
        rank = arrivals.rank
        others_very_late = self._very_late_count - arrivals.very_late_count
        if arrivals.very_late_count > 0 and others_very_late == 0:
            worst = max(arrivals.late_steps, key=lambda step: step.late_ns(rank))
            return [f"Rank {rank} was late once, by {worst.late_ns(rank) / 1e6:.2f} ms in step {worst.number}."]
        early_ns = [-late_ns for late_ns in arrivals.late_ns]
        others_are_steadily_late = lateness.is_steadily_late(early_ns, self._wall_ns)
        if others_are_steadily_late:
            return [
                f"Rank {rank} waits {fmean(early_ns) / 1e6:.2f} ms a step longer than most of rank(s) {self._name}: "
                "they are late together, or it has less work."
            ]
        return []


def compare_peers(peers: Ranks, result: Comparison) -> None:
    """Add the standing of each peer to `result`, or a warning that says why they cannot be compared."""
    steps = _comparable_steps(peers, result.warnings)
    if not steps:
        return
    if len(steps) > 1:
        result.conclusive = True
    else:
        result.warnings.append(f"Rank(s) {compact(peers)} share one step, which cannot tell a straggler from chance.")
    group = _Group(peers, steps)
    for arrivals in group.arrivals:
        standing = group.standing(arrivals)
        if group.is_straggler(arrivals):
            standing.cause = _cause(arrivals, result.warnings)
        else:
            result.remarks += group.remarks(arrivals)
        result.add(standing)


def _comparable_steps(peers: Ranks, warnings: list[str]) -> list[SharedStep]:
    """The steps that are whole and have collectives on all peers. What is left out is added to `warnings`."""
    names = compact(peers)
    whole = whole_on_all(peers)
    captured = {step.step for rank in peers.values() for step in rank.steps if not step.only_watched}
    left_out = captured.difference(whole)
    if left_out:
        warnings.append(f"Step(s) {compact(left_out)} are not whole on all of rank(s) {names}, and are left out.")
    if len(peers) < 2:
        warnings.append(f"Rank(s) {names} cannot be compared: no other rank does the same work.")
        return []
    candidates = [SharedStep.of(number, steps) for number, steps in whole.items()]
    comparable = [step for step in candidates if step is not None]
    if not comparable:
        steps = [step for by_rank in whole.values() for step in by_rank.values()]
        warnings.append(f"Rank(s) {names} cannot be compared: {_why_not_comparable(steps)}.")
    return comparable


def _why_not_comparable(steps: list[Step]) -> str:
    if any(step.collective_ns is None for step in steps):
        return "the time in collectives was not recorded"
    return "no shared step has collectives"


def _cause(arrivals: _Arrivals, warnings: list[str]) -> Cause:
    """Compute or input, where the rank's excess of it explains the steps in which it was late. Otherwise the host."""
    rank = arrivals.rank
    late_ns = 0
    excess_ns = {Cause.COMPUTE: 0.0, Cause.INPUT: 0.0}
    lacks_input = False
    for step in arrivals.late_steps:
        late_ns += step.late_ns(rank)
        excess_ns[Cause.COMPUTE] += step.excess_compute_ns(rank)
        input_ns = step.excess_input_ns(rank)
        if input_ns is None:
            lacks_input = True
        else:
            excess_ns[Cause.INPUT] += input_ns
    largest = max(excess_ns, key=lambda cause: excess_ns[cause])
    if excess_ns[largest] >= _EXPLAINED_SHARE * late_ns:
        return largest
    if lacks_input:
        warnings.append(f"The time spent loading data was not recorded, so rank {rank} may be waiting for its input.")
    return Cause.HOST
