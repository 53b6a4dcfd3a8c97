"""The time between a rank's steps, and what it went into."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from flagprof.model.parts import ACTIVITIES, OTHER, PROFILER
from flagprof.model.step import Step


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
    with_gaps = [step for step in steps if step.gap_ns is not None]
    outside_ns: Counter[str] = Counter()
    training_ns = 0
    for step in with_gaps:
        outside_ns.update(named_gap(step))
        training_ns += step.host_ns if step.between_ns is None else step.wall_ns or 0
        if step.record and step.record.inside_ns:  # A plain loop has its checkpoints there.
            for name in ACTIVITIES:
                outside_ns[name] += step.record.inside_ns.get(name, 0)
                training_ns -= step.record.inside_ns.get(name, 0)
    total_ns = training_ns + outside_ns.total()
    if total_ns <= 0:
        return None
    longest = max(with_gaps, key=lambda step: step.gap_ns or 0)
    return Between(
        steps=len(with_gaps),
        step_share=training_ns / total_ns,
        outside_ns={name: time_ns for name, time_ns in outside_ns.most_common() if time_ns > 0},
        longest_ns=longest.gap_ns or 0,
        longest_before_step=longest.step,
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
