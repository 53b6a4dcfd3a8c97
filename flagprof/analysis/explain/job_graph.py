"""Put the chosen steps of the chosen ranks into one graph, joined at their collectives."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

import numpy as np

from flagprof.analysis.explain.graph import Graph, GraphBuilder, Role
from flagprof.analysis.explain.meetings import Meetings
from flagprof.analysis.explain.rank_part import JOINT, MatchedStep, Member, RankPart, part_of
from flagprof.analysis.explain.records import Basis
from flagprof.analysis.explain.sample import Sample
from flagprof.analysis.job.catalogue import KINDS
from flagprof.analysis.job.job import Job
from flagprof.model.categories import Rules
from flagprof.model.events import NONE, Events
from flagprof.model.workers import Workers


@dataclass
class JobGraph:
    graph: Graph
    sample: Sample
    steps: Events
    """A structured array of `rank_part.BOUNDS`."""
    bases: Counter[Basis]
    """How many dependencies are known in each way."""
    sees_launches: bool
    """Whether every rank's launch calls were recorded."""


def build(job: Job, sample: Sample, steps: Collection[int], rules: Rules, workers: Workers) -> JobGraph:
    """A rank that marks no steps is taken as one step. Raises FlagprofError where a rank's events are gone."""
    assembly = _Assembly(job, sample, steps)
    members = [assembly.member(number) for number in sample.ranks]
    parts = workers.map(partial(part_of, set(steps), rules), members, "Modelling")
    for number, part in zip(sample.ranks, parts, strict=True):
        assembly.add(number, part)
    return assembly.finish()


class _Assembly:
    def __init__(self, job: Job, sample: Sample, steps: Collection[int]) -> None:
        self._job = job
        self._sample = sample
        self._builder = GraphBuilder()
        self._bases: Counter[Basis] = Counter()
        self._bounds: list[Events] = []
        self._sees_launches = True
        has_steps = all(rank.steps for rank in job.ranks.values())
        matched = [step for step in steps if has_steps and step in job.matchings]
        self._meetings = {step: Meetings(job.matchings[step], sample.ranks) for step in matched}
        self._joints = {step: np.full(len(each.table), NONE, JOINT) for step, each in self._meetings.items()}

    def member(self, number: int) -> Member:
        member = Member(number, self._job.ranks[number], matched={})
        for step, meetings in self._meetings.items():
            if own := meetings.table.slices.get(number):
                member.matched[step] = MatchedStep(
                    late_ns=meetings.starts_ns[number] - min(meetings.starts_ns.values()),
                    exchanges=meetings.table.exchanges[number],
                    is_bound=meetings.table.is_bound[own],
                    complete_ns=meetings.complete_ns[own],
                )
        return member

    def add(self, number: int, part: RankPart) -> None:
        shift = self._builder.absorb(part.graph)
        for step, joints in part.joints.items():
            own = self._joints[step][self._meetings[step].table.slices[number]]
            for column in ("start", "complete"):
                own[column] = np.where(joints[column] == NONE, NONE, joints[column] + shift)
        part.steps["start"] += shift
        part.steps["end"] += shift
        self._bounds.append(part.steps)
        self._bases.update(part.bases)
        self._sees_launches &= part.sees_launches

    def finish(self) -> JobGraph:
        for step, meetings in self._meetings.items():
            self._join(step, meetings)
        steps = np.concatenate(self._bounds)
        return JobGraph(self._builder.finish(), self._sample, steps, self._bases, self._sees_launches)

    def _join(self, step: int, meetings: Meetings) -> None:
        """Each collective gets an instant, at which the last member that it needs has come."""
        builder = self._builder
        table = meetings.table
        joints = self._joints[step][meetings.call]
        ranks = np.array(table.ranks)[table.row[meetings.call]]
        whole = np.setdiff1d(meetings.collective[meetings.is_awaited], meetings.collective[joints["start"] == NONE])
        members = np.isin(meetings.collective, whole)
        instants = builder.instants(np.zeros(len(whole)))[np.searchsorted(whole, meetings.collective[members])]
        joints, ranks, awaited = joints[members], ranks[members], meetings.is_awaited[members]
        groups = builder.indexes(list(KINDS), table.kind[meetings.call[members]].astype(np.int64))
        builder.connect(joints["start"][awaited], instants[awaited], role=Role.ORDER, rank=ranks[awaited], step=step)
        builder.connect(instants, joints["complete"], role=Role.PARTNER, rank=ranks, step=step, group=groups)
