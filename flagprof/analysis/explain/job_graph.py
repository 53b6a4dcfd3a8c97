"""Put the chosen steps of all ranks into one graph, joined at their collectives."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from flagprof.analysis.explain.graph import ORIGIN, Graph, GraphBuilder, Role
from flagprof.analysis.explain.meetings import Meetings
from flagprof.analysis.explain.rank_graph import Joint, RankGraph
from flagprof.analysis.explain.records import Basis
from flagprof.analysis.explain.window import Exchanged, Window
from flagprof.analysis.job.job import Job
from flagprof.analysis.job.matching import Call
from flagprof.model.categories import Rules
from flagprof.model.events import Events
from flagprof.model.host_time import HostTime
from flagprof.model.impossible import ImpossibleTimes
from flagprof.model.summary import Rank
from flagprof.model.timeline import Timeline
from flagprof.model.whole import WholeTimeline

BOUNDS = np.dtype([("rank", "i4"), ("step", "i8"), ("start", "i4"), ("end", "i4"), ("follows", "?")])
"""One step of one rank: the instants that bound its wall time, and whether it follows the row before it."""


@dataclass
class JobGraph:
    graph: Graph
    steps: Events
    """A structured array of BOUNDS."""
    bases: Counter[Basis]
    """How many dependencies are known in each way."""
    sees_launches: bool
    """Whether every rank's launch calls were recorded."""


def build(job: Job, steps: Collection[int], rules: Rules) -> JobGraph:
    """A rank that marks no steps is taken as one step. Raises FlagprofError where a rank's events are gone."""
    return _Assembly(job, steps, rules).finish()


class _Assembly:
    def __init__(self, job: Job, steps: Collection[int], rules: Rules) -> None:
        self._job = job
        self._rules = rules
        self._builder = GraphBuilder()
        self._bases: Counter[Basis] = Counter()
        self._joints: dict[Call, Joint] = {}
        self._bounds: list[tuple[int, int, int, int, bool]] = []
        self._sees_launches = True
        has_steps = all(rank.steps for rank in job.ranks.values())
        self._meetings = {
            step: Meetings.of(job.matchings[step]) for step in steps if has_steps and step in job.matchings
        }
        for number, rank in job.ranks.items():
            for timeline in timelines_of(rank):
                host = HostTime(timeline)
                self._sees_launches &= host.sees_launches
                for marks in _consecutive(timeline, steps):
                    self._add(Window(self._builder, number, rank, timeline, host, marks))

    def finish(self) -> JobGraph:
        for step, meetings in self._meetings.items():
            self._join(step, meetings)
        return JobGraph(self._builder.finish(), np.array(self._bounds, BOUNDS), self._bases, self._sees_launches)

    def _add(self, window: Window) -> None:
        placed = RankGraph(window, list(self._exchanged(window)), self._rules, self._bases)
        self._joints |= placed.joints
        rows = zip(window.steps.tolist(), placed.step_starts.tolist(), placed.step_ends.tolist(), strict=True)
        self._bounds += [(window.number, *row, index > 0) for index, row in enumerate(rows)]

        late_ns = 0
        if meetings := self._meetings.get(int(window.steps[0])):
            late_ns = meetings.starts_ns.get(window.number, 0) - min(meetings.starts_ns.values())
        ahead_ns = int(window.wall_starts[0]) - window.start_ns  # The host begins while the GPU is on the step before.
        window.connect(ORIGIN, placed.first, window.start_ns, duration_ns=late_ns - ahead_ns, role=Role.LATE_START)

    def _exchanged(self, window: Window) -> Iterator[Exchanged]:
        for step, wall_start_ns in zip(window.steps.tolist(), window.wall_starts.tolist(), strict=True):
            if step not in self._meetings:
                continue
            for call in self._job.matchings[step].calls.get(window.number, []):
                if call.timing:
                    start_ns = wall_start_ns + call.timing.offset_ns
                    after_ns = self._meetings[step].complete_ns.get(call)
                    complete_ns = None if after_ns is None else start_ns + after_ns
                    yield Exchanged(call, start_ns, start_ns + call.timing.duration_ns, complete_ns)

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


def timelines_of(rank: Rank) -> Iterator[Timeline]:
    """As the rank's summary counts them. A trace that marks no steps is given as one step."""
    for recorded in rank.timelines():
        timeline = ImpossibleTimes.find(recorded).removed_from(recorded)
        if rank.steps:
            yield timeline
        elif whole := WholeTimeline.of(timeline.trace):
            yield whole


def _consecutive(timeline: Timeline, steps: Collection[int]) -> list[list[int]]:
    """The indexes of the chosen marks, in runs of steps that follow each other. Of a repeated number, the last."""
    chosen = {mark.step: index for index, mark in enumerate(timeline.marks) if mark.step in steps}
    runs: list[list[int]] = []
    for index in sorted(chosen.values()):
        if runs and runs[-1][-1] == index - 1 and timeline.marks[index - 1].step == timeline.marks[index].step - 1:
            runs[-1].append(index)
        else:
            runs.append([index])
    return runs
