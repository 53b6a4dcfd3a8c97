"""What every kind of finding is given, and what it gives back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flagprof.analysis.explain.graph import Durations, Graph
from flagprof.analysis.explain.job_graph import JobGraph
from flagprof.analysis.explain.products import Launches, Product, launches_in, products_among
from flagprof.analysis.explain.sample import Sample
from flagprof.analysis.explain.subject import Subject
from flagprof.analysis.job.job import Job
from flagprof.analysis.job.members import Ranks
from flagprof.analysis.job.peers import peer_groups
from flagprof.analysis.job.ranks import Comparison
from flagprof.analysis.job.slow_links import SlowLink
from flagprof.analysis.job.standings import Cause
from flagprof.model.events import NONE, Mask
from flagprof.model.groups import Kind
from flagprof.model.summary import Unit

_MEGATRON = "megatron"
_NOTABLE_BESIDE_THE_WORST = 0.5
"""For a rank."""
_NOTABLE_BESIDE_THE_LONGEST = 0.1
"""For a step."""


class NotChecked(Exception):
    """The trace cannot show this kind. The argument says why, as a clause."""


@dataclass
class Proposal:
    """A change, which the replay then puts a price on."""

    durations: Durations
    evidence: str
    fix: str
    ranks: list[int] = field(default_factory=list)
    """Empty where it is about all of them."""
    stage: int | None = None
    is_bound: bool = False
    """No real fix would remove all that it does."""


@dataclass
class Case:
    """Its job has all ranks, and its graph those of the sample."""

    subject: Subject
    model: JobGraph

    @property
    def job(self) -> Job:
        return self.subject.job

    @property
    def comparison(self) -> Comparison | None:
        return self.subject.comparison

    @property
    def sample(self) -> Sample:
        return self.model.sample

    @property
    def graph(self) -> Graph:
        return self.model.graph

    @cached_property
    def step_count(self) -> int:
        return len(np.unique(self.model.steps["step"]))

    @cached_property
    def has_gpu(self) -> bool:
        return all(rank.unit is Unit.KERNELS for rank in self.job.ranks.values())

    @cached_property
    def is_megatron(self) -> bool:
        """By the adapter that marked the steps, or by the names that Megatron gives its groups."""
        return any(
            (rank.step_source or "").startswith(_MEGATRON) or Kind.TENSOR in rank.place.layout
            for rank in self.job.ranks.values()
        )

    @cached_property
    def of_punctual_ranks(self) -> Mask:
        """The edges of all but those ranks whose host is to blame by itself. Such a rank has its own finding."""
        stragglers = self.comparison.stragglers if self.comparison else []
        return ~self.graph.of_ranks([each.rank for each in stragglers if each.cause is not Cause.COMPUTE])

    @cached_property
    def launches(self) -> list[Launches]:
        return launches_in(self.graph)

    @cached_property
    def products(self) -> list[Product]:
        return products_among(self.graph, self.launches)

    @property
    def slow_links(self) -> list[SlowLink]:
        return self.subject.slow_links

    @cached_property
    def peer_groups(self) -> list[Ranks]:
        return peer_groups(self.job.ranks, self.job.stages)

    def replicas_of(self, ranks: list[int], but: Collection[int]) -> dict[int, list[int]]:
        """For each of these that is replayed, the ranks that do the same work. `but` are left out, and must hold it."""
        left_out = set(but)
        replicas: dict[int, list[int]] = {}
        for group in self.peer_groups:
            others = [rank for rank in group if rank not in left_out]
            replicas |= {rank: others for rank in ranks if rank in group and self.sample.has(rank)}
        return replicas

    def fix(self, general: str, in_megatron: str) -> str:
        return f"{general} In Megatron, {in_megatron}" if self.is_megatron else general

    def require_gpu(self) -> None:
        if not self.has_gpu:
            raise NotChecked("no GPU was recorded")

    def require_launches(self) -> None:
        self.require_gpu()
        if not self.model.sees_launches:
            raise NotChecked("the host's calls were not recorded")

    def require_shapes(self) -> None:
        if not self.products:
            raise NotChecked("no matrix product has shapes, which pytorch_profiler_collect_shapes: true records")

    def require_comparison(self) -> Comparison:
        if self.comparison is None:
            raise NotChecked("only one rank was read")
        if not self.comparison.conclusive:
            raise NotChecked("the ranks cannot be compared, as `flagprof ranks` explains")
        return self.comparison

    def without(self, chosen: Mask) -> Durations:
        """The durations, with these taking no time."""
        return np.where(chosen, 0, self.graph.durations)

    def ranks_with(self, chosen: Mask) -> list[int]:
        """Those that spend a notable time on these edges. Empty where all do."""
        edges = self.graph.edges[chosen]
        times_ns = np.bincount(edges["rank"], edges["duration_ns"], minlength=1)
        replayed = np.flatnonzero(times_ns >= _NOTABLE_BESIDE_THE_WORST * max(times_ns.max(), 1)).tolist()
        ranks = sorted(rank for each in replayed for rank in self.sample.stands_for[each])
        return [] if len(ranks) == len(self.job.ranks) else ranks

    def time_per_step(self, chosen: Mask) -> str:
        """The time of these edges in a step, as text. It is the mean of the ranks that spend a notable time on them."""
        edges = self.graph.edges
        gaps_per_step = self.model.steps["follows"].mean() or 1  # A window has one gap fewer than it has steps.
        return in_milliseconds(
            self._per_step(chosen, edges["duration_ns"] / np.where(edges["is_between_steps"], gaps_per_step, 1))
        )

    def count_per_step(self, chosen: Mask) -> float:
        return self._per_step(chosen, np.ones(len(chosen)))

    def longest(self, column: str, chosen: Mask) -> str | None:
        """The text in a column that has the most time among these edges."""
        edges = self.graph.edges[chosen & (self.graph.edges[column] != NONE)]
        if not len(edges):
            return None
        return self.graph.texts[int(np.bincount(edges[column], edges["duration_ns"]).argmax())]

    def commonest(self, column: str, chosen: Mask) -> list[tuple[str, int]]:
        """The texts in a column, each with its number of these edges."""
        counts = Counter(self.graph.edges[column][chosen].tolist())
        return [(self.graph.texts[index], count) for index, count in counts.most_common() if index != NONE]

    def how_often(self, chosen: Mask) -> str:
        """In how many steps these edges take a notable time. A gain is a mean, which one step may make alone."""
        edges = self.graph.edges[chosen]
        times_ns = np.bincount(np.unique(edges["step"], return_inverse=True)[1], edges["duration_ns"], minlength=1)
        is_notable = times_ns > _NOTABLE_BESIDE_THE_LONGEST * times_ns.max()
        steps = self.model.steps
        if edges["duration_ns"][edges["is_between_steps"]].sum() > times_ns.sum() / 2:
            steps = steps[steps["follows"]]
        possible = len(np.unique(steps["step"]))
        if possible == 1:
            return "in a single step"
        return "in every step" if is_notable.sum() >= possible else f"in {is_notable.sum()} of {possible} steps"

    def _per_step(self, chosen: Mask, values: NDArray[Any]) -> float:
        ranks = self.ranks_with(chosen) or list(self.job.ranks)
        own = chosen & self.graph.of_ranks(ranks)
        weights = self.sample.weights[self.graph.edges["rank"][own]]
        return float((values[own] * weights).sum()) / len(ranks) / self.step_count


def in_milliseconds(time_ns: float) -> str:
    decimals = 1 if time_ns >= 1e6 else 2
    return f"{time_ns / 1e6:,.{decimals}f} ms"
