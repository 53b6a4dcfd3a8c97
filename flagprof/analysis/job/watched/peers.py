"""What is usual for the teams that do the same work, without going through all of them for each one that is late."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from flagprof.analysis.job.watched.teams import Team
from flagprof.analysis.job.watched.times import Series, Times
from flagprof.model.events import Integers

Figure = Callable[[Times, str], Series]
"""Gives one kind of a rank's times, in a part."""

_STRETCHES_KEPT = 16


class Peers:
    """The teams that do the same work in one part."""

    def __init__(self, teams: list[Team]) -> None:
        self.teams = teams
        self._rows = functools.cache(self._rows_of_all)
        self._in_order = functools.lru_cache(_STRETCHES_KEPT)(self._sorted_figures)

    def median_without(self, team: Team, figure: Figure, part: str, positions: Integers) -> float:
        """Over the members of the other teams, in the steps at these places. 0 where nothing was recorded."""
        of_all = self._in_order(figure, part, positions.tobytes())
        own = _recorded_in_order(np.array([figure(times, part)[positions] for times in team.watched]))
        count = len(of_all) - len(own)
        if not count:
            return 0.0
        # The middle of the others lies as many places further on as there are own figures before it.
        others_below = np.searchsorted(of_all, own) - np.searchsorted(own, own)
        middle = np.array([(count - 1) // 2, count // 2])
        return float(of_all[middle + np.searchsorted(others_below, middle, side="right")].mean())

    def _rows_of_all(self, figure: Figure, part: str) -> Series:
        return np.array([figure(times, part) for team in self.teams for times in team.watched])

    def _sorted_figures(self, figure: Figure, part: str, positions: bytes) -> Series:
        return _recorded_in_order(self._rows(figure, part)[:, np.frombuffer(positions, np.int64)])


def _recorded_in_order(values: Series) -> Series:
    return np.sort(values[~np.isnan(values)])
