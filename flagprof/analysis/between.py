"""The time between a rank's steps, and what it went into."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from flagprof.model.parts import ACTIVITIES, OTHER, PROFILER
from flagprof.model.record_columns import ABSENT
from flagprof.model.step import Step
from flagprof.model.summary import Rank
from flagprof.model.watched import MixedSteps, TimedSteps


@dataclass
class Between:
    """Over the steps whose step before was recorded too. The fields are those of the JSON of `steps`."""

    steps: int
    step_share: float
    """The share of their time and their gaps' that went into training."""
    outside_ns: dict[str, int]
    """The rest by its name, the largest first."""
    longest_ns: int
    longest_before_step: int

    @property
    def outside_shares(self) -> dict[str, float]:
        total_ns = max(sum(self.outside_ns.values()), 1)
        return {name: (1 - self.step_share) * time_ns / total_ns for name, time_ns in self.outside_ns.items()}


def of_steps(steps: Iterable[Step]) -> Between | None:
    """None where no two steps in a row were recorded."""
    totals = _Totals()
    if isinstance(steps, MixedSteps):
        totals.add(steps.captured)
        totals.add_watched(steps.watched)
    else:
        totals.add(steps)
    return totals.between()


def of_watched(ranks: Iterable[Rank]) -> Between | None:
    """Over the steps that these ranks only watched."""
    totals = _Totals()
    for rank in ranks:
        if watched := rank.watched_steps:
            totals.add_watched(watched)
    return totals.between()


class _Totals:
    def __init__(self) -> None:
        self._steps = 0
        self._training_ns = 0
        self._outside_ns: defaultdict[str, int] = defaultdict(int)
        self._long_gaps: list[tuple[int, int]] = []
        """The step and the time of each gap that may be the longest."""

    def add(self, steps: Iterable[Step]) -> None:
        for step in steps:
            if step.gap_ns is None:
                continue
            self._steps += 1
            self._long_gaps.append((step.step, step.gap_ns))
            for name, time_ns in named_gap(step).items():
                self._outside_ns[name] += time_ns
            self._training_ns += step.host_ns if step.between_ns is None else step.wall_ns or 0
            if step.record and step.record.inside_ns:
                for name in ACTIVITIES:
                    self._move_outside(name, step.record.inside_ns.get(name, 0))

    def add_watched(self, watched: TimedSteps) -> None:
        """As `add`, but on whole columns."""
        named = watched.host.before_ns
        # Where the named parts fit into the gap, `named_gap` leaves them as they are.
        fits = np.maximum(named.totals(), 1)[watched.rows] <= watched.before_ns
        self.add(watched.only(~fits & (watched.before_ns != ABSENT)))
        plain = watched.only(fits)
        if not plain:
            return
        gaps_ns = plain.before_ns
        longest = gaps_ns.argmax()
        self._steps += len(plain)
        self._long_gaps.append((int(plain.numbers[longest]), int(gaps_ns[longest])))
        named_ns = named.sums(plain.rows)
        for name, time_ns in (named_ns | {OTHER: int(gaps_ns.sum()) - sum(named_ns.values())}).items():
            self._outside_ns[name] += time_ns
        self._training_ns += int(plain.host_ns.sum())
        inside_ns = plain.host.inside_ns.sums(plain.rows)
        for name in ACTIVITIES:
            self._move_outside(name, inside_ns.get(name, 0))

    def _move_outside(self, name: str, time_ns: int) -> None:
        """A plain loop has its checkpoints inside its steps."""
        self._outside_ns[name] += time_ns
        self._training_ns -= time_ns

    def between(self) -> Between | None:
        total_ns = self._training_ns + sum(self._outside_ns.values())
        if total_ns <= 0:
            return None
        before_step, longest_ns = max(sorted(self._long_gaps), key=lambda gap: gap[1])
        return Between(
            steps=self._steps,
            step_share=self._training_ns / total_ns,
            outside_ns={name: time_ns for name, time_ns in Counter(self._outside_ns).most_common() if time_ns > 0},
            longest_ns=longest_ns,
            longest_before_step=before_step,
        )


def named_gap(step: Step) -> dict[str, int]:
    """The parts of the gap before the step, which add up to it.

    They are timed on the host. Where the GPU was still busy for some of that time, all shrink alike.
    """
    gap_ns = step.gap_ns or 0
    named_ns = step.gap_parts or {}
    on_host_ns = max(step.before_ns or 0, sum(named_ns.values()), gap_ns, 1)
    parts_ns = {name: time_ns * gap_ns // on_host_ns for name, time_ns in named_ns.items()}
    return parts_ns | {OTHER: gap_ns - sum(parts_ns.values())}


def trainers_gap(step: Step) -> dict[str, int]:
    """`named_gap` without the time that flagprof took to save the step before."""
    return {name: time_ns for name, time_ns in named_gap(step).items() if name != PROFILER}
