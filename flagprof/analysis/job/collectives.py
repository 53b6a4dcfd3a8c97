"""What each kind of group moves, how fast, and how much of its time is waiting."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from flagprof.analysis.job.bandwidth import bus_bytes
from flagprof.analysis.job.job import Job, steps_to_match
from flagprof.analysis.job.layout import layout_of
from flagprof.analysis.job.matching import Call
from flagprof.analysis.job.slow_links import SlowLink, find_slow_links
from flagprof.config.selection import compact
from flagprof.model.collectives import Message, Operation
from flagprof.model.groups import Kind, kind_of

_NS_PER_S = 1e9


@dataclass
class Row:
    """One operation in one kind of group. Figures are means for a step of a rank that makes such calls."""

    kind: Kind
    operation: Operation
    group_size: int | None
    calls: float
    bytes: float | None
    time_ns: float | None
    """Waiting and transfer together."""
    wait_ns: float | None
    """None where no call was matched with another rank's."""
    transfer_ns: float | None
    exposed_ns: float | None
    """The part of `time_ns` that no computation hides."""
    bus_bytes_per_s: float | None
    is_bound: bool
    """Some calls lack a member, so the waiting and the bandwidth are at least, and the transfer at most, as given."""
    ranks: int
    """How many ranks make such calls."""


@dataclass
class Collectives:
    """The answer of `flagprof collectives`. Its fields, in this order, are the command's JSON."""

    collectives: list[Row]
    """The one with most exposed time first."""
    layout: dict[str, int | None] | None
    slow_links: list[SlowLink]
    steps: int | None
    """How many steps the figures are taken from. None for a trace with no steps, whose figures are its totals."""
    unrecorded_ranks: list[int]
    """Members of these groups whose times are not known."""
    left_out_ranks: list[int]
    """Ranks of another job, or of another window."""
    warnings: list[str] = field(default_factory=list)


class _Key(NamedTuple):
    kind: Kind
    operation: Operation
    group_size: int | None


@dataclass
class _Totals:
    ranks: set[int] = field(default_factory=set)
    calls: int = 0
    bytes: int | None = 0
    timed_calls: int = 0
    time_ns: float = 0
    wait_ns: float = 0
    exposed_ns: float = 0
    has_group: bool = False
    has_partner: bool = False
    is_bound: bool = False
    bus_bytes: float = 0
    bus_time_ns: int = 0

    def add(self, call: Call, message: Message) -> None:
        self.ranks.add(call.rank)
        self.calls += 1
        if message.bytes is None:
            self.bytes = None
        elif self.bytes is not None:
            self.bytes += message.bytes
        if call.timing is None:
            self.is_bound = True
            return
        self.timed_calls += 1
        self.has_group |= message.group.size is not None
        self.has_partner |= call.has_partner
        self.is_bound |= call.is_bound or call.transfer_ns is None

        # The messages of a batch move at the same time. They share its transfer, and one of them has its waiting.
        transfer_ns = call.own_transfer_ns
        wait_ns = call.wait_ns if message is _waiting_message(call) else 0
        time_ns = wait_ns + transfer_ns / len(call.messages)
        self.wait_ns += wait_ns
        self.time_ns += time_ns
        if whole_ns := call.wait_ns + transfer_ns:
            self.exposed_ns += min(call.timing.exposed_ns, whole_ns) * time_ns / whole_ns
        if moved := bus_bytes(message):
            self.bus_bytes += moved
            self.bus_time_ns += call.timing.duration_ns if call.transfer_ns is None else call.transfer_ns

    def row(self, key: _Key, steps: int) -> Row:
        """`steps` is how many steps all of `ranks` have together."""
        row = Row(*key, self.calls / steps, None, None, None, None, None, None, is_bound=False, ranks=len(self.ranks))
        if self.bytes is not None:
            row.bytes = self.bytes / steps
        if self.timed_calls:
            row.time_ns = self.time_ns / steps
            row.exposed_ns = self.exposed_ns / steps
        if self.has_group or self.has_partner:
            row.transfer_ns = (self.time_ns - self.wait_ns) / steps
            row.is_bound = self.is_bound
        if self.has_partner:
            row.wait_ns = self.wait_ns / steps
        if self.bus_time_ns:
            row.bus_bytes_per_s = round(self.bus_bytes / self.bus_time_ns * _NS_PER_S)
        return row


def tabulate(job: Job, shown_ranks: Collection[int]) -> Collectives:
    """All the job's ranks take part in the matching, and `shown_ranks` make the rows."""
    totals: defaultdict[_Key, _Totals] = defaultdict(_Totals)
    steps_of: defaultdict[int, int] = defaultdict(int)
    shown_calls = []
    for matching in job.matchings.values():
        for rank, calls in matching.calls.items():
            if rank in shown_ranks:
                steps_of[rank] += 1
                shown_calls += calls
    for call in shown_calls:
        for message in call.messages:
            totals[_Key(kind_of(message), message.operation, message.group.size)].add(call, message)

    rows = [each.row(key, sum(steps_of[rank] for rank in each.ranks)) for key, each in totals.items()]
    has_steps = any(rank.whole is None for rank in job.ranks.values())
    return Collectives(
        collectives=sorted(rows, key=lambda row: (-(row.exposed_ns or 0), -(row.time_ns or 0))),
        layout=layout_of(list(job.ranks.values()), job.stages),
        slow_links=[link for link in find_slow_links(job) if any(rank in shown_ranks for rank in link.ranks)],
        steps=max(steps_of.values(), default=0) if has_steps else None,
        unrecorded_ranks=sorted({rank for absent in {call.absent for call in shown_calls} for rank in absent}),
        left_out_ranks=job.strangers,
        warnings=[*job.warnings, *_what_is_lacking(job, shown_calls)],
    )


def _waiting_message(call: Call) -> Message:
    """The receive from the rank that came last, or else the send to it."""
    if len(call.messages) == 1 or call.awaited is None:
        return call.messages[0]
    awaited = call.awaited.rank
    return max(call.messages, key=lambda message: (message.peer == awaited, message.operation is Operation.RECV))


def _what_is_lacking(job: Job, calls: list[Call]) -> list[str]:
    warnings = []
    messages = [message for call in calls for message in call.messages]
    if ungrouped := sum(message.group.size is None and message.peer is None for message in messages):
        warnings.append(
            f"{ungrouped} of {len(messages)} collectives name no group, size or peer. {job.how_to_record()}"
        )
    if untimed := sum(call.timing is None for call in calls):
        warnings.append(f"{untimed} call(s) could not be paired with their work in the trace, so they have no time.")
    lossy = {
        step.step
        for number, rank in job.ranks.items()
        for step in rank.counted_steps
        if step.step not in job.matchings or number not in job.matchings[step.step].calls
    }
    if lossy:
        warnings.append(f"Step(s) {compact(lossy)} are not whole on some ranks, and are left out for those.")
    if damaged := [number for number, rank in job.ranks.items() if rank.whole and not steps_to_match(rank)]:
        warnings.append(f"The traces of rank(s) {compact(damaged)} have no steps and are not whole, and are left out.")
    return warnings
