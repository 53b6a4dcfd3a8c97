"""How long a job's step takes in a replay, and what changed durations would gain."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from flagprof.analysis.explain.graph import Durations, Role
from flagprof.analysis.explain.job_graph import JobGraph
from flagprof.analysis.explain.replay import Replayer, Times

_NOTABLE_SHIFT = 0.005
"""As a share of the step."""


class Pricer:
    """Times are means over all ranks and steps. Raises CycleError for a graph that cannot be replayed."""

    def __init__(self, job: JobGraph) -> None:
        self.graph = job.graph
        self.steps = job.steps
        self._weights = job.sample.weights[job.steps["rank"]]
        self.replayer = Replayer(job.graph)
        self.times: Times = self.replayer.times(job.graph.durations)
        """With nothing changed."""

    @property
    def wall_ns(self) -> float:
        return self._wall_ns(self.times)

    @cached_property
    def period_ns(self) -> float:
        """A step with the time between steps."""
        return self._period_ns(self.times)

    def gain_ns(self, durations: Durations) -> float:
        if np.array_equal(durations, self.graph.edges["duration_ns"]):
            return 0
        return self.period_ns - self.period_with(durations)

    def period_with(self, durations: Durations) -> float:
        times = self.replayer.times(durations)
        if (earlier := self._with_earlier_starts(durations, times)) is not None:
            times = self.replayer.times(earlier)
        return self._period_ns(times)

    def _wall_ns(self, times: Times) -> float:
        return float(np.average(times[self.steps["end"]] - times[self.steps["start"]], weights=self._weights))

    def _period_ns(self, times: Times) -> float:
        later = np.flatnonzero(self.steps["follows"])
        between_ns = np.maximum(times[self.steps["start"][later]] - times[self.steps["end"][later - 1]], 0)
        return self._wall_ns(times) + (float(np.average(between_ns, weights=self._weights[later])) if len(later) else 0)

    def _with_earlier_starts(self, durations: Durations, times: Times) -> Durations | None:
        """What makes a rank begin its later steps late did so before the window too. None if that hardly matters."""
        later = self.steps[self.steps["follows"]]
        if not len(later):
            return None
        made_up_ns = self._lateness_ns(self.times) - self._lateness_ns(times)
        changed = durations.copy()
        firsts = self.steps[~self.steps["follows"]]
        edges = np.flatnonzero(self.graph.having(Role.LATE_START))  # One for each of `firsts`, in their order.
        for edge, rank, late_ns in zip(edges, firsts["rank"], self.times[firsts["start"]], strict=True):
            own = made_up_ns[later["rank"] == rank]
            changed[edge] -= np.clip(own.mean(), 0, max(late_ns, 0)) if len(own) else 0
        matters = (durations[edges] - changed[edges]).max() > _NOTABLE_SHIFT * self.period_ns
        return changed if matters else None

    def _lateness_ns(self, times: Times) -> NDArray[np.float64]:
        """For each step that follows another, how long after the first rank's it begins."""
        later = self.steps[self.steps["follows"]]
        starts = times[later["start"]]
        numbers, position = np.unique(later["step"], return_inverse=True)
        earliest = np.full(len(numbers), np.inf)
        np.minimum.at(earliest, position, starts)
        result: NDArray[np.float64] = starts - earliest[position]
        return result
