"""How late a rank must be, and how often, to count as a straggler."""

from __future__ import annotations

from flagprof.analysis.statistics import CONFIDENCE, Estimate, student

_LATE_SHARE = 0.05
"""A rank is late in a step from this share of the step's wall time."""
_VERY_LATE_SHARE = 0.25
_FEWEST_VERY_LATE_STEPS = 2
"""One very late step may be chance."""
_VERY_LATE_STEPS_FOR_EACH_OF_A_PEER = 4


def is_late(late_ns: float, wall_ns: float) -> bool:
    return late_ns > _LATE_SHARE * wall_ns


def count_late_steps(late_ns: list[int], wall_ns: float) -> int:
    """In how many steps a rank is late, where all are measured against one wall time."""
    least_ns = _LATE_SHARE * wall_ns
    return len([in_step_ns for in_step_ns in late_ns if in_step_ns > least_ns])


def is_very_late(late_ns: float, wall_ns: float) -> bool:
    return late_ns > _VERY_LATE_SHARE * wall_ns


def is_steadily_late(late_ns: list[int], wall_ns: float) -> bool:
    """Whether a rank's mean lateness over the steps is beyond their noise, and large enough to count."""
    estimate = Estimate.of(late_ns)
    if estimate.variance is None:
        return False
    noise_ns: float = student(estimate.freedom, CONFIDENCE) * estimate.variance**0.5
    return estimate.mean > noise_ns and is_late(estimate.mean, wall_ns)


def is_often_very_late(own_steps: int, mean_steps_of_peers: float) -> bool:
    """Being very late now and then counts too, unless the others are very late about as often."""
    return own_steps >= _FEWEST_VERY_LATE_STEPS + _VERY_LATE_STEPS_FOR_EACH_OF_A_PEER * mean_steps_of_peers
