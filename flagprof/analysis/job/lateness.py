"""How late a rank must be, and how often, to count as a straggler."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from flagprof.analysis.statistics import CONFIDENCE, Estimate, student

LATE_SHARE = 0.05
"""A rank is late in a step from this share of the step's wall time."""
_VERY_LATE_SHARE = 0.25
_EXPLAINED_SHARE = 0.5
_FEWEST_VERY_LATE_STEPS = 2
"""One very late step may be chance."""
_VERY_LATE_STEPS_FOR_EACH_OF_A_PEER = 4


def least_late_ns(wall_ns: float) -> float:
    return LATE_SHARE * wall_ns


def is_late(late_ns: float, wall_ns: float) -> bool:
    return late_ns > least_late_ns(wall_ns)


def explains(excess_ns: Any, late_ns: Any) -> Any:
    """Whether a rank's excess of some kind of time is the cause of its lateness. Both may be arrays."""
    return excess_ns >= _EXPLAINED_SHARE * late_ns


def count_late_steps(late_ns: Sequence[float], wall_ns: float) -> int:
    """In how many steps a rank is late, where all are measured against one wall time."""
    return sum(is_late(in_step_ns, wall_ns) for in_step_ns in late_ns)


def is_very_late(late_ns: float, wall_ns: float) -> bool:
    return late_ns > _VERY_LATE_SHARE * wall_ns


def is_steadily_late(late_ns: Sequence[float], wall_ns: float) -> bool:
    """Whether a rank's mean lateness over the steps is beyond their noise, and large enough to count.

    Among many ranks one will just pass both tests by chance, so the size must hold with half the noise taken off.
    """
    estimate = Estimate.of(late_ns)
    if estimate.variance is None:
        return False
    noise_ns: float = student(estimate.freedom, CONFIDENCE) * estimate.variance**0.5
    return estimate.mean > noise_ns and is_late(estimate.mean - noise_ns / 2, wall_ns)


def is_often_very_late(own_steps: int, mean_steps_of_peers: float) -> bool:
    """Being very late now and then counts too, unless the others are very late about as often."""
    return own_steps >= _FEWEST_VERY_LATE_STEPS + _VERY_LATE_STEPS_FOR_EACH_OF_A_PEER * mean_steps_of_peers
