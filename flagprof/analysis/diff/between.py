"""The time between steps, by what it went into."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from flagprof.analysis import between
from flagprof.analysis.diff.pairing import Pairing, Side

_LEAST_CHANGE_OF_SHARE = 0.05


@dataclass
class GapChange:
    """Means for a step."""

    part: str
    base_ns: float
    new_ns: float
    delta_ns: float


def by_name(pairing: Pairing) -> list[GapChange]:
    """The largest change comes first. Empty unless both sides have two steps in a row."""
    base, new = (_means_ns(side) for side in pairing.sides)
    if not base or not new:
        return []
    changes = [GapChange(name, base[name], new[name], new[name] - base[name]) for name in sorted({*base, *new})]
    return sorted((each for each in changes if each.base_ns or each.new_ns), key=lambda each: -abs(each.delta_ns))


def _means_ns(side: Side) -> dict[str, float]:
    steps = [step for _, step in side.steps if step.between_ns is not None]
    means_ns: dict[str, float] = defaultdict(float)
    for step in steps:
        for name, time_ns in between.trainers_gap(step).items():
            means_ns[name] += time_ns / len(steps)
    return means_ns


def outside_the_window(pairing: Pairing) -> list[str]:
    """A warning where watched jobs differ in their time between steps. A window seldom holds a checkpoint."""
    base, new = (between.of_watched(rank for run in side.runs for rank in run.ranks) for side in pairing.sides)
    if not base or not new or abs(new.step_share - base.step_share) < _LEAST_CHANGE_OF_SHARE:
        return []
    return [
        f"Of the watched time, {base.step_share:.0%} went into steps on the base side and {new.step_share:.0%} on the "
        "new. The verdict is of the captured steps alone; `flagprof steps` names the rest."
    ]
