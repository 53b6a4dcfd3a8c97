"""Choose, from the summaries, the ranks and steps of a job that is too large to replay whole.

All ranks' collectives are matched, so each one's transfer is known. The replayed ranks then wait only for each other.
If they also waited long for one that is left out, the replay is too short, and gives no gains.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean, median

import numpy as np

from flagprof.analysis.explain import likeness
from flagprof.analysis.explain.likeness import Likeness, Units
from flagprof.analysis.explain.sample import Sample
from flagprof.analysis.job.job import Job
from flagprof.model.step import Step

_MOST_RANKS = 256
_AMPLE_SHARE = 0.4
"""Of the room. Ranks that do not stand out are added until this much is used."""
_STANDS_OUT_BY = 0.1
"""As a share of the step."""
_FEWEST_STEPS = 2
"""With fewer, the time between steps is not seen."""

Steps = dict[int, list[Step]]
"""By number, each with every rank's summary of it, in the job's order."""


@dataclass
class Choice:
    sample: Sample
    steps: list[int]
    slow_steps: list[int]
    """Those that stand out among all steps, the slowest first."""


def choose(job: Job, steps: Steps, named: Mapping[str, Collection[int]], most_kernels: int) -> Choice:
    """`named` has the ranks that must be replayed, the most telling first, by the reason for it."""
    marks: defaultdict[int, tuple[str, ...]] = defaultdict(tuple)
    for reason, ranks in named.items():
        for rank in ranks:
            marks[rank] += (reason,)
    alike = Likeness(job, steps.values(), marks)
    sizes = np.array([[size_of(step) for step in of_ranks] for of_ranks in steps.values()])
    largest = dict(zip(job.ranks, sizes.max(axis=0).tolist(), strict=True))
    room = most_kernels // min(_FEWEST_STEPS, len(steps))

    blamed = [rank for rank in marks if rank in job.ranks]
    replicas = likeness.replicas(job, max(steps))
    picker = _Picker(alike, replicas, largest, room)
    if max(map(len, replicas.values())) > _MOST_RANKS or not picker.add_standouts(blamed):
        picker = _Picker(alike, likeness.pipelines(job, max(steps)), largest, room)
        picker.add_standouts(blamed)

    slow_steps = _slow_steps(steps)
    numbers = _steps_around(list(steps), max(most_kernels // max(picker.size, 1), 1), slow_steps)
    picker.add_others(int(_AMPLE_SHARE * most_kernels) // len(numbers))
    return Choice(Sample(picker.stand_ins(), picker.standouts), numbers, slow_steps)


def size_of(step: Step) -> int:
    """The number of kernels, or with no GPU of operators."""
    return step.kernels or step.operators or 0


class _Picker:
    """It takes a rank with all of its unit. Sizes and room are in kernels of one step."""

    def __init__(self, alike: Likeness, units: Units, sizes: dict[int, int], room: int) -> None:
        self.standouts: list[int] = []
        self._chosen: set[int] = set()
        self.size = 0
        self._alike = alike
        self._units = units
        self._sizes = sizes
        self._room = room
        self._distances = np.full(len(alike.ranks), np.inf)  # From each rank to the nearest chosen one.
        self._nearest = np.zeros(len(alike.ranks), np.int64)

    def add_standouts(self, named: list[int]) -> bool:
        """Tells whether all fit. Each class gets a rank even where there is no room."""
        room = self._room
        rows = {rank: row for row, rank in enumerate(self._alike.ranks)}
        for rank in named:
            if np.isinf(self._distances[rows[rank]]):
                self._add(rank)
        while np.isinf(self._distances.max()):
            self._add(self._alike.most_usual_like(self._farthest()))
        for rank in named:
            if self._fits(self._units[rank], room):
                self._add(rank)

        unlike = []
        while self._distances.max() > _STANDS_OUT_BY and self._fits(self._units[self._farthest()], room):
            unlike.append(self._farthest())
            self._add(unlike[-1])
        unlike += [self._alike.ranks[row] for row in np.flatnonzero(self._distances > _STANDS_OUT_BY)]
        self.standouts = list(dict.fromkeys(named + unlike))
        return self._chosen.issuperset(self.standouts) and self._fits([], room)

    def add_others(self, room: int) -> None:
        """Always the one that is least like any so far."""
        while len(self._chosen) < len(self._units) and self._fits(self._units[self._farthest()], room):
            self._add(self._farthest())

    def _fits(self, ranks: Iterable[int], room: int) -> bool:
        new = [rank for rank in ranks if rank not in self._chosen]
        return (
            len(self._chosen) + len(new) <= _MOST_RANKS and self.size + sum(self._sizes[rank] for rank in new) <= room
        )

    def stand_ins(self) -> dict[int, int]:
        return dict(zip(self._alike.ranks, self._nearest.tolist(), strict=True))

    def _farthest(self) -> int:
        return self._alike.ranks[int(self._distances.argmax())]

    def _add(self, rank: int) -> None:
        for each in sorted(set(self._units[rank]) - self._chosen):
            distances = self._alike.distances_from(each)
            self._nearest[distances < self._distances] = each
            self._distances = np.minimum(distances, self._distances)
            self._chosen.add(each)
            self.size += self._sizes[each]


def _slow_steps(steps: Steps) -> list[int]:
    periods_ns = {
        number: fmean((step.wall_ns or 0) + (step.between_ns or 0) for step in of_ranks)
        for number, of_ranks in steps.items()
    }
    least_ns = (1 + _STANDS_OUT_BY) * median(periods_ns.values())
    return sorted((number for number in steps if periods_ns[number] > least_ns), key=lambda each: -periods_ns[each])


def _steps_around(numbers: list[int], count: int, slow_steps: list[int]) -> list[int]:
    """Each slow step with the one before it, from which it may have got its delay, and then the last ones."""
    wanted = [each for number in slow_steps for each in (number, number - 1) if each in numbers]
    return sorted(list(dict.fromkeys([*wanted, *reversed(numbers)]))[:count])
