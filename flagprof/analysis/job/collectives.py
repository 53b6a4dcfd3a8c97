"""What each kind of group moves, how fast, and how much of its time is waiting."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from flagprof.analysis.job.arrays import Indexes, added, numbered
from flagprof.analysis.job.calls import CallTable
from flagprof.analysis.job.catalogue import Numbers
from flagprof.analysis.job.job import Job, steps_to_match
from flagprof.analysis.job.layout import layout_of
from flagprof.analysis.job.shares import Shares
from flagprof.analysis.job.slow_links import SlowLink, find_slow_links
from flagprof.config.selection import abridged
from flagprof.model.collectives import Message, Operation
from flagprof.model.events import Mask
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

    def add_counts(self, message: Message, calls: int, timed_calls: int) -> None:
        """For messages of one form."""
        self.calls += calls
        if message.bytes is None:
            self.bytes = None
        elif self.bytes is not None:
            self.bytes += calls * message.bytes
        self.timed_calls += timed_calls
        self.has_group |= timed_calls > 0 and message.group.size is not None

    def add_times(self, shares: Shares, own: Indexes) -> None:
        """`own` are the indexes of this row's messages."""
        table = shares.table
        calls = shares.call[own]
        self.ranks.update(table.ranks[row] for row in np.flatnonzero(np.bincount(table.row[calls])).tolist())
        self.has_partner |= bool(table.has_partner[calls].any())
        self.is_bound |= bool((table.is_bound[calls] | ~table.is_matched[calls]).any())
        self.wait_ns += int(shares.wait_ns[own].sum())
        self.time_ns = added(self.time_ns, shares.time_ns[own])
        self.exposed_ns = added(self.exposed_ns, shares.exposed_ns[own])
        self.bus_bytes = added(self.bus_bytes, shares.bus_bytes[own])
        self.bus_time_ns += int(shares.bus_time_ns[own].sum())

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


@dataclass
class _Lack:
    """What was not recorded of the calls that are shown."""

    ranks: set[int] = field(default_factory=set)
    messages: int = 0
    ungrouped: int = 0
    untimed: int = 0

    def add_calls(self, table: CallTable, is_shown: Mask) -> None:
        self.untimed += int((is_shown & ~table.is_timed).sum())
        for index in np.flatnonzero(np.bincount(table.absent[is_shown])).tolist():
            self.ranks.update(table.absences[index])

    def add_messages(self, message: Message, count: int) -> None:
        self.messages += count
        if message.group.size is None and message.peer is None:
            self.ungrouped += count


def tabulate(job: Job, shown_ranks: Collection[int]) -> Collectives:
    """All the job's ranks take part in the matching, and `shown_ranks` make the rows."""
    totals: defaultdict[_Key, _Totals] = defaultdict(_Totals)
    steps_of: Counter[int] = Counter()
    lack = _Lack()
    for matching in job.matchings.values():
        table = matching.table
        steps_of.update(rank for rank in table.ranks if rank in shown_ranks)
        is_shown = np.array([rank in shown_ranks for rank in table.ranks])[table.row]
        lack.add_calls(table, is_shown)
        _add_step(totals, lack, Shares(table), is_shown)

    rows = [each.row(key, sum(steps_of[rank] for rank in each.ranks)) for key, each in totals.items()]
    has_steps = any(rank.whole is None for rank in job.ranks.values())
    return Collectives(
        collectives=sorted(rows, key=lambda row: (-(row.exposed_ns or 0), -(row.time_ns or 0))),
        layout=layout_of(list(job.ranks.values()), job.stages),
        slow_links=[link for link in find_slow_links(job) if any(rank in shown_ranks for rank in link.ranks)],
        steps=max(steps_of.values(), default=0) if has_steps else None,
        unrecorded_ranks=sorted(lack.ranks),
        left_out_ranks=job.strangers,
        warnings=[*job.warnings, *_what_is_lacking(job, lack)],
    )


def _add_step(totals: defaultdict[_Key, _Totals], lack: _Lack, shares: Shares, is_shown: Mask) -> None:
    table = shares.table
    shown = np.flatnonzero(is_shown[shares.call])
    forms, firsts = numbered(table.catalogue.form[table.entry[shown]])
    counts = np.bincount(forms).tolist()
    timed_counts = np.bincount(forms[table.is_timed[shares.call[shown]]], minlength=len(firsts)).tolist()
    keys: Numbers[_Key] = Numbers()
    key_of_forms = []
    for entry, count, timed_count in zip(table.entry[shown[firsts]], counts, timed_counts, strict=True):
        message = table.catalogue.messages[entry]
        key = _Key(kind_of(message), message.operation, message.group.size)
        totals[key].add_counts(message, count, timed_count)
        lack.add_messages(message, count)
        key_of_forms.append(keys[key])
    key_of_shown = np.array(key_of_forms, np.int32)[forms]
    for key, number in keys.items():
        totals[key].add_times(shares, shown[key_of_shown == number])


def _what_is_lacking(job: Job, lack: _Lack) -> list[str]:
    warnings = []
    if lack.ungrouped:
        warnings.append(
            f"{lack.ungrouped} of {lack.messages} collectives name no group, size or peer. {job.how_to_record()}"
        )
    if lack.untimed:
        warnings.append(
            f"{lack.untimed} call(s) could not be paired with their work in the trace, so they have no time."
        )
    lossy = {
        step.step
        for number, rank in job.ranks.items()
        for step in rank.counted_steps
        if step.step not in job.matchings or not job.matchings[step.step].has(number)
    }
    if lossy:
        warnings.append(f"Step(s) {abridged(lossy)} are not whole on some ranks, and are left out for those.")
    if damaged := [number for number, rank in job.ranks.items() if rank.whole and not steps_to_match(rank)]:
        warnings.append(f"The traces of rank(s) {abridged(damaged)} have no steps and are not whole, and are left out.")
    return warnings
