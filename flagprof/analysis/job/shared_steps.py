"""The steps that a group of peers has in common, with each rank's times in them.

A collective ends for all its ranks together, so the rank that comes last spends the least time in it. Only durations
are compared, so the hosts' clocks need not agree.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from statistics import median, median_high

import numpy as np

from flagprof.model.categories import IDLE
from flagprof.model.events import Integers
from flagprof.model.step import Step
from flagprof.model.summary import Rank
from flagprof.model.verdicts import Caveat, Level


@dataclass(slots=True)
class Times:
    """What one rank spent one step on."""

    wall_ns: int
    collective_ns: int
    compute_ns: int
    input_ns: int | None
    """None where it was not recorded."""
    idle_ns: int
    gap_ns: int | None
    """The longest time in which its GPU stood still. None where there is no GPU."""
    before_ns: int
    """The time since the step before, or 0 where that one was not captured."""
    stall_ns: int
    """The time that the profiler took to start just before it."""

    @property
    def held_ns(self) -> int:
        """What lateness is judged by. A rank whose profiler is slow to start waits less, and is not to blame."""
        return self.collective_ns + self.stall_ns

    @classmethod
    def of(cls, step: Step, in_pipeline: bool) -> Times | None:
        """None for a step that cannot show lateness: it has no collective, or its times were not recorded.

        A stage posts its receives early and works on beside them, so there only the time that it was blocked counts.
        """
        if step.wall_ns is None or not (step.collective_ns or step.blocked_ns):
            return None
        compute_ns = step.compute_ns
        collective_ns = step.collective_ns or 0
        if step.blocked_ns is not None and (in_pipeline or not collective_ns):
            collective_ns = step.blocked_ns
        gap_ns = max((gap.duration_ns for gap in step.gaps), default=0) if step.kernels else None
        return cls(
            wall_ns=step.wall_ns,
            collective_ns=collective_ns,
            compute_ns=compute_ns,
            input_ns=step.input_ns,
            idle_ns=step.parts.get(IDLE, 0),
            gap_ns=gap_ns,
            before_ns=step.between_ns or 0,
            stall_ns=step.stall_ns or 0,
        )


class SharedStep:
    """One step, as all ranks of a group ran it."""

    def __init__(self, number: int, times: dict[int, Times]) -> None:
        self.number = number
        self.times = times
        """By rank."""
        self.wall_ns = median([rank.wall_ns for rank in times.values()])
        self.transfer_ns = min(rank.collective_ns for rank in times.values())
        """The last rank to arrive waits for no one, so its time in collectives is all transfer."""
        self._on_time_held_ns = median_high(rank.held_ns for rank in times.values())
        """The upper median is that of a rank that is on time, even where half the ranks are late."""

    @classmethod
    def of(cls, number: int, steps: dict[int, Step], in_pipeline: bool) -> SharedStep | None:
        """`steps` is by rank. None unless all of them can show lateness."""
        times = {}
        for rank, step in steps.items():
            own = Times.of(step, in_pipeline)
            if own is None:
                return None
            times[rank] = own
        return cls(number, times)

    def late_ns(self, rank: int) -> int:
        """How much less a rank waited than one that was on time. It is negative where it waited longer."""
        return self._on_time_held_ns - self.times[rank].held_ns

    def excess_compute_ns(self, rank: int) -> float:
        """How much longer a rank computed than those that were on time."""
        return self.times[rank].compute_ns - self._on_time_compute_ns

    def excess_input_ns(self, rank: int) -> float | None:
        """How much longer a rank waited for input than those that were on time, where that was recorded of both."""
        own_ns = self.times[rank].input_ns
        if own_ns is None or self._on_time_input_ns is None:
            return None
        return own_ns - self._on_time_input_ns

    @cached_property
    def all_compute_ns(self) -> Integers:
        return np.array([rank.compute_ns for rank in self.times.values()], np.int64)

    @cached_property
    def _on_time(self) -> list[Times]:
        """The half of the ranks that waited longest."""
        by_wait = sorted(self.times.values(), key=lambda rank: rank.held_ns)
        return by_wait[len(by_wait) // 2 :]

    @cached_property
    def _on_time_compute_ns(self) -> float:
        return median(rank.compute_ns for rank in self._on_time)

    @cached_property
    def _on_time_input_ns(self) -> float | None:
        recorded = [rank.input_ns for rank in self._on_time if rank.input_ns is not None]
        return median(recorded) if recorded else None


def whole_on_all(peers: dict[int, Rank]) -> dict[int, dict[int, Step]]:
    """The steps that every peer has with no sign of loss: by step number, in order, and then by rank."""
    whole = {number: whole_steps(rank) for number, rank in peers.items()}
    shared = set.intersection(*(set(steps) for steps in whole.values())) if whole else set()
    return {number: {rank: steps[number] for rank, steps in whole.items()} for number in sorted(shared)}


def whole_steps(rank: Rank) -> dict[int, Step]:
    return {step.step: step for step in rank.counted_steps if not (step.caveats and shows_loss(step.caveats))}


def shows_loss(caveats: list[Caveat]) -> bool:
    return any(caveat.level >= Level.SUSPECT for caveat in caveats)
