"""One rank's events in a run of consecutive steps, and the place where its part of the graph is put."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from flagprof.analysis.explain.graph import GraphBuilder, Role
from flagprof.model.events import FAR_FUTURE_NS, NONE, Events, Integers, Mask, ends
from flagprof.model.exchanges import Exchange
from flagprof.model.groups import Kind, kind_of
from flagprof.model.host_time import HostTime
from flagprof.model.summary import Rank, Unit
from flagprof.model.timeline import Timeline

Key = tuple[int, int]
"""A step, and a position among its exchanges."""


@dataclass(slots=True)
class Exchanged:
    """One call of a collective, with its times on its rank's clock."""

    key: Key
    kind: Kind
    role: Role
    ends_when_awaited: bool
    start_ns: int
    end_ns: int
    transfer_start_ns: int
    transfer_ns: int

    @classmethod
    def of(cls, key: Key, exchange: Exchange, wall_start_ns: int, is_bound: bool, complete_ns: int) -> Exchanged:
        """`complete_ns` is as in `Meetings`."""
        assert exchange.timing
        message = exchange.messages[0]
        start_ns = wall_start_ns + exchange.timing.offset_ns
        wait_ns = 0 if complete_ns == NONE else complete_ns
        transfer_ns = max(exchange.timing.duration_ns - wait_ns, 0)
        if message.ends_when_awaited:  # It is recorded as lasting until it is asked for, which may be long after.
            transfer_ns = min(transfer_ns, exchange.timing.blocked_ns)
        return cls(
            key=key,
            kind=kind_of(message),
            role=Role.UNMATCHED if complete_ns == NONE or is_bound else Role.TRANSFER,
            ends_when_awaited=message.ends_when_awaited,
            start_ns=start_ns,
            end_ns=start_ns + exchange.timing.duration_ns,
            transfer_start_ns=start_ns + wait_ns,
            transfer_ns=transfer_ns,
        )

    @property
    def transfer_end_ns(self) -> int:
        return self.transfer_start_ns + self.transfer_ns


@dataclass
class Wait:
    start_ns: int
    end_ns: int
    work: list[int] = field(default_factory=list)
    """The rows of `DeviceWork` whose ends it waits for."""
    exchanges: list[int] = field(default_factory=list)
    """The same among the collectives on the host."""
    call: int = NONE
    """For a blocking call, its row in the trace's calls."""
    copy: int = NONE
    """For a blocking copy, its row of `DeviceWork`."""


class Window:
    """`marks` are indexes into the timeline's marks."""

    def __init__(
        self, builder: GraphBuilder, number: int, rank: Rank, timeline: Timeline, host: HostTime, marks: list[int]
    ) -> None:
        self.builder = builder
        self.number = number
        self.has_gpu = rank.unit is Unit.KERNELS
        self.timeline = timeline
        self.trace = timeline.trace
        self.host = host
        self.steps = np.array([timeline.marks[index].step for index in marks], np.int64)
        self.starts: Integers = timeline.starts[marks]
        self.ends: Integers = timeline.ends[marks]
        self.wall_starts, self.wall_ends = (times[marks] for times in timeline.walls())
        self.start_ns = int(self.starts[0])
        self.end_ns = int(self.ends[-1])
        self._launches_ns = np.append(np.sort(timeline.kernel_launch_ns), FAR_FUTURE_NS)

    @cached_property
    def active_ns(self) -> Integers:
        """When a training thread begins or ends anything, in order."""
        times = [self.starts, self.ends]
        for table in (self.trace.calls, self.trace.operators, self.trace.ranges):
            is_own = self.holds(table) & np.isin(table["lane"], self.host.training_threads)
            times += [table["start_ns"][is_own], ends(table)[is_own]]
        in_order = np.sort(np.concatenate(times))  # Some releases of `np.unique` take ten times as long.
        result: Integers = in_order[np.append(True, np.diff(in_order) > 0)]
        return result

    def holds(self, table: Events) -> Mask:
        """Which host events are of the stepping process, and lie inside the window."""
        is_inside = (table["start_ns"] >= self.start_ns) & (ends(table) <= self.end_ns)
        result: Mask = is_inside & self.timeline.may_step(table["process"])
        return result

    def step_at(self, host_ns: ArrayLike) -> Integers:
        """The number of the step that holds each time, or that comes next."""
        result: Integers = self.steps[np.searchsorted(self.ends[:-1], host_ns, side="right")]
        return result

    def next_launch_ns(self, host_ns: Integers) -> Integers:
        """When the first kernel after each time was launched."""
        result: Integers = self._launches_ns[np.searchsorted(self._launches_ns, host_ns)]
        return result

    def closes_step(self, host_ns: Integers) -> Mask:
        """Whether each time comes after its step's last kernel was launched, or between steps."""
        result: Mask = self.next_launch_ns(host_ns) >= self.ends[np.searchsorted(self.starts, host_ns, "right") - 1]
        return result

    def connect(self, sources: ArrayLike, targets: ArrayLike, at_ns: ArrayLike, **columns: ArrayLike) -> None:
        """As `GraphBuilder.connect`. `at_ns` is the time on the host that decides an edge's step."""
        self.builder.connect(sources, targets, rank=self.number, step=self.step_at(at_ns), **columns)
