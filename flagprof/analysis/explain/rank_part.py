"""One rank's part of a job's graph. Making it takes the rank's events, so a worker does that."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from flagprof.analysis.explain.graph import ORIGIN, Graph, GraphBuilder, Role
from flagprof.analysis.explain.rank_graph import RankGraph
from flagprof.analysis.explain.records import Basis
from flagprof.analysis.explain.window import Exchanged, Window
from flagprof.model.categories import Rules
from flagprof.model.events import NONE, Events, Integers, Mask
from flagprof.model.exchanges import Exchanges
from flagprof.model.host_time import HostTime
from flagprof.model.impossible import ImpossibleTimes
from flagprof.model.summary import Rank
from flagprof.model.timeline import Timeline
from flagprof.model.whole import WholeTimeline

BOUNDS = np.dtype([("rank", "i4"), ("step", "i8"), ("start", "i4"), ("end", "i4"), ("follows", "?")])
"""One step of one rank: the instants that bound its wall time, and whether it follows the row before it."""

JOINT = np.dtype([("start", "i4"), ("complete", "i4")])
"""A `Joint`, or NONE twice for a call that is not in the graph."""


@dataclass
class MatchedStep:
    """What the other ranks' summaries tell about one step of a rank. The arrays have a value for each exchange."""

    late_ns: int
    """How long after the first rank's it begins."""
    exchanges: Exchanges
    is_bound: Mask
    complete_ns: Integers
    """As in `Meetings`."""


@dataclass
class Member:
    number: int
    rank: Rank
    matched: dict[int, MatchedStep]
    """By step."""


@dataclass
class RankPart:
    graph: Graph
    steps: Events
    """A structured array of BOUNDS."""
    joints: dict[int, Events]
    """By step: a JOINT for each exchange."""
    bases: Counter[Basis]
    sees_launches: bool


def part_of(steps: Collection[int], rules: Rules, member: Member) -> RankPart:
    """Raises FlagprofError where the rank's events are gone."""
    builder = GraphBuilder()
    bounds = []
    joints = {step: np.full(len(each.is_bound), NONE, JOINT) for step, each in member.matched.items()}
    bases: Counter[Basis] = Counter()
    sees_launches = True
    for timeline in timelines_of(member.rank):
        host = HostTime(timeline)
        sees_launches &= host.sees_launches
        for marks in _consecutive(timeline, steps):
            window = Window(builder, member.number, member.rank, timeline, host, marks)
            placed = RankGraph(window, list(_exchanged(member, window)), rules, bases)
            _connect_start(window, placed.first, member.matched.get(int(window.steps[0])))
            for (step, position), joint in placed.joints.items():
                joints[step][position] = joint
            rows = zip(window.steps.tolist(), placed.step_starts.tolist(), placed.step_ends.tolist(), strict=True)
            bounds += [(member.number, *row, index > 0) for index, row in enumerate(rows)]
    return RankPart(builder.finish(), np.array(bounds, BOUNDS), joints, bases, sees_launches)


def timelines_of(rank: Rank) -> Iterator[Timeline]:
    """As the rank's summary counts them. A trace that marks no steps is given as one step."""
    for recorded in rank.timelines():
        timeline = ImpossibleTimes.find(recorded).removed_from(recorded)
        if rank.steps:
            yield timeline
        elif whole := WholeTimeline.of(timeline):
            yield whole


def _exchanged(member: Member, window: Window) -> Iterator[Exchanged]:
    for step, wall_start_ns in zip(window.steps.tolist(), window.wall_starts.tolist(), strict=True):
        if matched := member.matched.get(step):
            calls = zip(matched.exchanges, matched.is_bound.tolist(), matched.complete_ns.tolist(), strict=True)
            for position, (exchange, is_bound, complete_ns) in enumerate(calls):
                if exchange.timing:
                    yield Exchanged.of((step, position), exchange, wall_start_ns, is_bound, complete_ns)


def _connect_start(window: Window, first: int, matched: MatchedStep | None) -> None:
    late_ns = matched.late_ns if matched else 0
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
