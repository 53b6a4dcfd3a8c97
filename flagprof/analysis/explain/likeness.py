"""How alike a job's ranks are, by their summaries, and which of them work closely together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping

import numpy as np
from numpy.typing import NDArray

from flagprof.analysis.job.catalogue import KINDS
from flagprof.analysis.job.job import Job
from flagprof.analysis.job.peers import peer_groups
from flagprof.model.categories import IDLE
from flagprof.model.groups import Kind
from flagprof.model.step import Step

Distances = NDArray[np.float64]
"""One for each rank of the job, in its order, as a share of a step."""

Units = dict[int, list[int]]
"""For each rank, those that are replayed with it. It is among them."""


class Likeness:
    """Two ranks are as far apart as their times in the one part of one step in which they differ most.

    Only ranks of one class can be alike: they do the same work, and have the same marks.
    """

    def __init__(self, job: Job, steps: Collection[list[Step]], marks: Mapping[int, Hashable]) -> None:
        """Each of `steps` has every rank's summary of it, in the job's order."""
        self.ranks = list(job.ranks)
        self._rows = {rank: row for row, rank in enumerate(self.ranks)}
        times_ns = np.hstack([np.array([_times_ns(step) for step in of_ranks]) for of_ranks in steps])
        self._times = times_ns / np.median([step.wall_ns or 0 for of_ranks in steps for step in of_ranks])
        classes = defaultdict(list)
        for group, peers in enumerate(peer_groups(job.ranks, job.stages)):
            for rank in peers:
                classes[group, job.stages.get(rank), marks.get(rank)].append(self._rows[rank])
        arrays = [np.array(rows) for rows in classes.values()]
        self._class_of = {row: rows for rows in arrays for row in rows.tolist()}

    def distances_from(self, rank: int) -> Distances:
        row = self._rows[rank]
        others = self._class_of[row]
        distances = np.full(len(self.ranks), np.inf)
        distances[others] = np.abs(self._times[others] - self._times[row]).max(axis=1)
        distances[row] = -1  # It is nearer to itself than any twin is.
        return distances

    def most_usual_like(self, rank: int) -> int:
        """The one of its class that is nearest to their median."""
        rows = self._class_of[self._rows[rank]]
        times = self._times[rows]
        return self.ranks[int(rows[np.abs(times - np.median(times, axis=0)).max(axis=1).argmin()])]


def _times_ns(step: Step) -> tuple[int, ...]:
    return step.wall_ns or 0, step.compute_ns, step.parts.get(IDLE, 0), step.input_ns or 0, step.between_ns or 0


def replicas(job: Job, step: int) -> Units:
    """The ranks of one copy of the model, which wait for each other all through a step."""
    return _tied(job, step, set(Kind) - {Kind.DATA, Kind.WORLD})


def pipelines(job: Job, step: int) -> Units:
    """The ranks that pass microbatches to each other. With no pipeline, each rank is alone."""
    return _tied(job, step, {Kind.PIPELINE} if job.stages else set())


def _tied(job: Job, step: int, kinds: set[Kind]) -> Units:
    units = {rank: [rank] for rank in job.ranks}
    if step not in job.matchings:
        return units
    table, sides = job.matchings[step].table, job.matchings[step].sides
    _, first_of_each_channel = np.unique(sides.channel, return_index=True)
    for match in first_of_each_channel.tolist():
        calls = sides.call[sides.matches.slice_of(match)]
        if KINDS[table.kind[calls[0]]] in kinds:
            first, *others = (table.ranks[row] for row in table.row[calls].tolist())
            for other in others:
                _unite(units, first, other)
    return units


def _unite(units: Units, one: int, other: int) -> None:
    if units[one] is not units[other]:
        smaller, larger = sorted((units[one], units[other]), key=len)
        larger += smaller
        units.update(dict.fromkeys(smaller, larger))
