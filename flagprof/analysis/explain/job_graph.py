"""Put the chosen steps of the chosen ranks into one graph, joined at their collectives."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

import numpy as np

from flagprof.analysis.explain.graph import Graph, GraphBuilder, Role
from flagprof.analysis.explain.meetings import Meetings
from flagprof.analysis.explain.rank_graph import Joint
from flagprof.analysis.explain.rank_part import Member, RankPart, part_of
from flagprof.analysis.explain.records import Basis
from flagprof.analysis.explain.sample import Sample
from flagprof.analysis.explain.window import Exchanged
from flagprof.analysis.job.job import Job
from flagprof.analysis.job.matching import Call
from flagprof.model.categories import Rules
from flagprof.model.events import Events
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
    for part in workers.map(partial(part_of, set(steps), rules), members, "Modelling"):
        assembly.add(part)
    return assembly.finish()


class _Assembly:
    def __init__(self, job: Job, sample: Sample, steps: Collection[int]) -> None:
        self._job = job
        self._sample = sample
        self._builder = GraphBuilder()
        self._bases: Counter[Basis] = Counter()
        self._calls: list[Call] = []  # By `Exchanged.number`.
        self._joints: dict[Call, Joint] = {}
        self._bounds: list[Events] = []
        self._sees_launches = True
        has_steps = all(rank.steps for rank in job.ranks.values())
        matched = [step for step in steps if has_steps and step in job.matchings]
        self._meetings = {step: Meetings.of(job.matchings[step], set(sample.ranks)) for step in matched}

    def member(self, number: int) -> Member:
        member = Member(number, self._job.ranks[number], exchanged={}, late_ns={})
        for step, meetings in self._meetings.items():
            member.late_ns[step] = meetings.starts_ns.get(number, 0) - meetings.first_start_ns
            member.exchanged[step] = []
            for call in self._job.matchings[step].calls.get(number, []):
                if call.timing:
                    member.exchanged[step].append(Exchanged.of(len(self._calls), call, meetings.complete_ns.get(call)))
                    self._calls.append(call)
        return member

    def add(self, part: RankPart) -> None:
        shift = self._builder.absorb(part.graph)
        for number, joint in part.joints.items():
            self._joints[self._calls[number]] = Joint(joint.start + shift, joint.complete + shift)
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
        whole = [each for each in meetings.meetings if all(call in self._joints for call in each.members)]
        instants = builder.instants(np.zeros(len(whole))).tolist()
        arrivals = [(call, instant) for each, instant in zip(whole, instants, strict=True) for call in each.awaited]
        members = [(call, instant) for each, instant in zip(whole, instants, strict=True) for call in each.members]
        builder.connect(
            [self._joints[call].start for call, _ in arrivals],
            [instant for _, instant in arrivals],
            role=Role.ORDER,
            rank=[call.rank for call, _ in arrivals],
            step=step,
        )
        builder.connect(
            [instant for _, instant in members],
            [self._joints[call].complete for call, _ in members],
            role=Role.PARTNER,
            rank=[call.rank for call, _ in members],
            step=step,
            group=[builder.texts[call.kind] for call, _ in members],
        )
