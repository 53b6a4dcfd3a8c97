"""Durations with which ranks or stages take as long as others do, step by step."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from flagprof.analysis.explain.graph import ON_HOST, Durations, Role
from flagprof.analysis.explain.job_graph import JobGraph
from flagprof.analysis.job.job import Job

_Table = NDArray[np.float64]
"""A time for each rank and step."""

_OWN_TIME = (Role.COMPUTE, Role.COPY, *ON_HOST)
_WORK = (Role.COMPUTE, Role.LAUNCH)
"""More work is more to compute, and more to launch."""


def like_others(model: JobGraph, durations: Durations, models: dict[int, list[int]]) -> Durations:
    """Each rank that is a key of `models` takes, for each thing that it does, the median time of the ranks given."""
    for role in _OWN_TIME:
        totals = _Totals(model, durations, role)
        for rank, others in models.items():
            totals.wanted[rank] = np.median(totals.recorded[others], axis=0)
        durations = totals.scaled()
    return durations


def shared_evenly(model: JobGraph, durations: Durations, teams: list[list[int]]) -> Durations:
    """The work of all the teams is kept, and each gets the same. A team's work is the median of its ranks'."""
    for role in _WORK:
        totals = _Totals(model, durations, role)
        of_teams = np.array([np.median(totals.recorded[team], axis=0) for team in teams])
        factors = np.divide(of_teams.mean(axis=0), of_teams, out=np.ones_like(of_teams), where=of_teams > 0)
        for team, factor in zip(teams, factors, strict=True):
            totals.wanted[team] *= factor
        durations = totals.scaled()
    return durations


def stage_teams(job: Job) -> list[list[int]]:
    return [[rank for rank, own in job.stages.items() if own == stage] for stage in sorted(set(job.stages.values()))]


class _Totals:
    """A rank that is not replayed has the times of the one that stands for it."""

    def __init__(self, model: JobGraph, durations: Durations, role: Role) -> None:
        graph = model.graph
        stand_ins = model.sample.stand_ins
        self._durations = durations
        self._chosen = chosen = graph.having(role)
        steps = np.unique(model.steps["step"])
        self._cells = graph.edges["rank"][chosen], np.searchsorted(steps, graph.edges["step"][chosen])
        self.recorded: _Table = np.zeros((max(stand_ins) + 1, len(steps)))
        np.add.at(self.recorded, self._cells, durations[chosen])
        self.recorded[list(stand_ins)] = self.recorded[list(stand_ins.values())]
        self.wanted: _Table = self.recorded.copy()

    def scaled(self) -> Durations:
        factors = np.divide(self.wanted, self.recorded, out=np.ones_like(self.wanted), where=self.recorded > 0)
        durations = self._durations.copy()
        durations[self._chosen] *= factors[self._cells]
        return durations
