"""Means with their uncertainty, and the interval of the difference between two of them."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

CONFIDENCE = 0.95
_ROUNDING_ERROR = 1e-9
"""Degrees of freedom that fall so little short of a whole number are not rounded down."""
_MOST_FREEDOM = 200
"""Beyond this many degrees of freedom, Student's t hardly changes, and its series only grows longer."""
_BISECTIONS = 50


class Estimate(NamedTuple):
    """A mean, and how well it is known."""

    mean: float
    variance: float | None
    """The variance of the mean. None where there was only one value."""
    freedom: int
    """The degrees of freedom, which are one fewer than the values."""

    @classmethod
    def of(cls, values: Sequence[float]) -> Estimate:
        count = len(values)
        mean = math.fsum(values) / count
        if count == 1:
            return cls(mean, variance=None, freedom=0)
        squares = math.fsum([(value - mean) ** 2 for value in values])
        return cls(mean, squares / (count - 1) / count, count - 1)

    @classmethod
    def over_ranks(cls, ranks: Sequence[Estimate]) -> Estimate:
        """Ranks wait for each other, so their noise is shared, and more ranks do not narrow the interval."""
        if len(ranks) == 1:
            return ranks[0]
        mean = math.fsum(rank.mean for rank in ranks) / len(ranks)
        variances = [rank.variance for rank in ranks if rank.variance is not None]
        if not variances:
            return cls(mean, variance=None, freedom=0)
        freedom = min(rank.freedom for rank in ranks if rank.variance is not None)
        return cls(mean, math.fsum(variances) / len(variances), freedom)


def margin(base: Sequence[Estimate], new: Sequence[Estimate], confidence: float = CONFIDENCE) -> float | None:
    """Half the width of the interval for the difference of two sides, each given as one estimate for each run.

    It is None where neither side has a spread.
    """
    if len(base) == len(new) == 1:
        return _margin_of_single_runs(base[0], new[0], confidence)
    # With repeats, a run is the sample. But a few runs can agree by luck more closely than their own steps do.
    return max(_margin_between_runs(base, new, confidence), _margin_within_runs(base, new, confidence))


def _margin_of_single_runs(base: Estimate, new: Estimate, confidence: float) -> float | None:
    """Welch's interval, in which a step is the sample."""
    if new.variance is None:
        return _margin_against_one_step(base, confidence)
    if base.variance is None:
        return _margin_against_one_step(new, confidence)
    variance = base.variance + new.variance
    if not variance:
        return 0.0
    freedom = variance**2 / (base.variance**2 / base.freedom + new.variance**2 / new.freedom)
    return student(int(freedom + _ROUNDING_ERROR), confidence) * math.sqrt(variance)


def _margin_against_one_step(side: Estimate, confidence: float) -> float | None:
    """A single step is taken to be as uncertain as one step of this side."""
    if side.variance is None:
        return None
    steps = side.freedom + 1
    # One step varies `steps` times as much as the mean does, and the difference varies as both together.
    return student(side.freedom, confidence) * math.sqrt(side.variance * (steps + 1))


def _margin_between_runs(base: Sequence[Estimate], new: Sequence[Estimate], confidence: float) -> float:
    """The margin from the spread of the runs' means. A side with one run borrows the other's spread."""
    sides = [Estimate.of([run.mean for run in side]) for side in (base, new)]
    variance_of_one_run = max(side.variance * (side.freedom + 1) for side in sides if side.variance is not None)
    variance = sum(variance_of_one_run if side.variance is None else side.variance for side in sides)
    # The smaller side's freedom is cautious, which keeps the false alarms of all metrics together under 5%.
    freedom = min(side.freedom for side in sides if side.variance is not None)
    return student(freedom, confidence) * math.sqrt(variance)


def _margin_within_runs(base: Sequence[Estimate], new: Sequence[Estimate], confidence: float) -> float:
    """The margin from the spread of each run's steps."""
    freedom = sum(run.freedom for run in (*base, *new))
    if not freedom:
        return 0.0
    variance = 0.0
    for side in (base, new):
        variance += math.fsum(run.variance for run in side if run.variance is not None) / len(side) ** 2
    return student(freedom, confidence) * math.sqrt(variance)


@functools.cache
def student(freedom: int, confidence: float) -> float:
    """The t for which P(|T| < t) is `confidence`, found by bisection."""
    freedom = min(freedom, _MOST_FREEDOM)
    low, high = 0.0, math.pi / 2
    for _ in range(_BISECTIONS):
        angle = (low + high) / 2
        if _probability_inside(angle, freedom) < confidence:
            low = angle
        else:
            high = angle
    return math.sqrt(freedom) * math.tan(low)


def _probability_inside(angle: float, freedom: int) -> float:
    """P(|T| < t) for t = sqrt(freedom) * tan(angle). It is a finite series in the powers of the angle's cosine."""
    cosine = math.cos(angle)
    first_power = freedom % 2
    term = cosine**first_power
    series = 0.0
    for power in range(first_power, freedom - 1, 2):
        series += term
        term *= cosine**2 * (power + 1) / (power + 2)
    if freedom % 2 == 0:
        return math.sin(angle) * series
    return (angle + math.sin(angle) * series) * 2 / math.pi
