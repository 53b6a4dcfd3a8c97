"""One rank's part of a job's graph. Making it takes the rank's events, so a worker does that."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from flagprof.analysis.explain.graph import ORIGIN, Graph, GraphBuilder, Role
from flagprof.analysis.explain.rank_graph import Joint, RankGraph
from flagprof.analysis.explain.records import Basis
from flagprof.analysis.explain.window import Exchanged, Window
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
class Member:
    """A rank, with what the other ranks' summaries tell about each of its steps."""

    number: int
    rank: Rank
    exchanged: dict[int, list[Exchanged]]
    """Their times count from the start of the step's wall time."""
    late_ns: dict[int, int]
    """How long after the first rank's it begins."""


@dataclass
class RankPart:
    graph: Graph
    steps: Events
    """A structured array of BOUNDS."""
    joints: dict[int, Joint]
    """By `Exchanged.number`."""
    bases: Counter[Basis]
    sees_launches: bool


def part_of(steps: Collection[int], rules: Rules, member: Member) -> RankPart:
    """Raises FlagprofError where the rank's events are gone."""
    builder = GraphBuilder()
    bounds = []
    joints: dict[int, Joint] = {}
    bases: Counter[Basis] = Counter()
    sees_launches = True
    for timeline in timelines_of(member.rank):
        host = HostTime(timeline)
        sees_launches &= host.sees_launches
        for marks in _consecutive(timeline, steps):
            window = Window(builder, member.number, member.rank, timeline, host, marks)
            placed = RankGraph(window, list(_exchanged(member, window)), rules, bases)
            _connect_start(window, placed.first, member.late_ns.get(int(window.steps[0]), 0))
            joints |= placed.joints
            rows = zip(window.steps.tolist(), placed.step_starts.tolist(), placed.step_ends.tolist(), strict=True)
            bounds += [(member.number, *row, index > 0) for index, row in enumerate(rows)]
    return RankPart(builder.finish(), np.array(bounds, BOUNDS), joints, bases, sees_launches)


def timelines_of(rank: Rank) -> Iterator[Timeline]:
    """As the rank's summary counts them. A trace that marks no steps is given as one step."""
    for recorded in rank.timelines():
        timeline = ImpossibleTimes.find(recorded).removed_from(recorded)
        if rank.steps:
            yield timeline
        elif whole := WholeTimeline.of(timeline.trace):
            yield whole


def _exchanged(member: Member, window: Window) -> Iterator[Exchanged]:
    for step, wall_start_ns in zip(window.steps.tolist(), window.wall_starts.tolist(), strict=True):
        for each in member.exchanged.get(step, []):
            yield each.later_by(wall_start_ns)


def _connect_start(window: Window, first: int, late_ns: int) -> None:
    ahead_ns = int(window.wall_starts[0]) - window.start_ns  # The host begins while the GPU is on the step before.
    window.connect(ORIGIN, first, window.start_ns, duration_ns=late_ns - ahead_ns, role=Role.LATE_START)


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
