"""Whether a rank is late in a stretch of a job's steps, and where that stretch begins."""

from __future__ import annotations

import math

import numpy as np

from flagprof.analysis.job import lateness
from flagprof.analysis.job.watched.times import Series

_LATE_WHEN_SLOW = 0.9
"""The share of its steps in which a slow rank is taken to be late."""
_LEAST_LATE_BY_CHANCE = 0.1
_FALSE_ALARMS = 0.01
"""For one job, over all its steps, ranks and parts."""
_PAST_FACTOR = 2
"""A stretch that is over must be this much longer, since every host has a bad moment."""
_STEPS_OF_THE_END = 2


def find_stretch(late_ns: Series, wall_ns: float, late_by_chance: float, tests: int) -> slice | None:
    """The stretch that makes a slow rank likeliest against chance, if that ratio is beyond what chance reaches.

    Only whether each step is late counts, so one long pause makes no stretch. `late_by_chance` is the share of steps in
    which the rank's peers are late, and `tests` the number of such searches in the job.
    """
    chance = max(late_by_chance, _LEAST_LATE_BY_CHANCE)
    if chance >= _LATE_WHEN_SLOW:
        return None
    is_late = late_ns > lateness.least_late_ns(wall_ns)
    weights = np.where(is_late, math.log(_LATE_WHEN_SLOW / chance), math.log((1 - _LATE_WHEN_SLOW) / (1 - chance)))
    sums = np.concatenate([[0], np.cumsum(weights)])
    gains = sums - np.minimum.accumulate(sums)
    steps = len(late_ns)
    needed = math.log(steps * tests / _FALSE_ALARMS)
    stop = int(np.argmax(gains))
    start = _last_lowest(sums[: stop + 1])
    if gains[-1] >= needed and _last_lowest(sums) != start:  # A present stretch matters more than a greater past one.
        return slice(_last_lowest(sums), steps)
    if stop >= steps - _STEPS_OF_THE_END:
        return slice(start, steps) if gains[stop] >= needed else None
    return slice(start, stop) if gains[stop] >= _PAST_FACTOR * needed or gains[-1] >= needed else None


def _last_lowest(values: Series) -> int:
    return len(values) - 1 - int(np.argmin(values[::-1]))
