"""The exchanges of all ranks in one step, with what the other ranks' traces tell about each."""

from __future__ import annotations

from functools import cached_property
from itertools import pairwise

import numpy as np

from flagprof.analysis.job.arrays import Column, Indexes, Runs
from flagprof.analysis.job.catalogue import KINDS, Catalogue
from flagprof.model.events import NONE, Integers, Mask
from flagprof.model.exchanges import UNTIMED, Exchanges
from flagprof.model.groups import Kind

_TIMING = np.dtype([(name, np.int64) for name in ("offset", "duration", "exposed", "blocked")])


class CallTable:
    """The calls of one rank after another. An array has a value for each call, unless it says otherwise.

    A large job has millions of calls, so what is seldom needed is worked out each time and not kept.
    """

    def __init__(self, exchanges: dict[int, Exchanges], catalogue: Catalogue, first_entries: list[int]) -> None:
        self.exchanges = exchanges
        """By rank."""
        self.catalogue = catalogue
        self.ranks = list(exchanges)
        own = exchanges.values()
        counts = [len(each.sizes) for each in own]
        self.bounds: Indexes = np.cumsum([0, *counts])
        """Where each rank's calls start, and where the last one's stop."""
        self.row: Indexes = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        """Whose call it is, as an index into `ranks`."""

        self._sizes = np.frombuffer(b"".join(each.sizes for each in own), np.intc)
        self.entry: Indexes = np.repeat(np.array(first_entries, np.int32), [len(each.indexes) for each in own])
        """For each message of one call after another: its entry in the catalogue."""
        self.entry += np.frombuffer(b"".join(each.indexes for each in own), np.intc)
        first_entry = self.entry[self.batches().starts]
        self.kind: Indexes = catalogue.kind[first_entry]
        self._ends_when_awaited = catalogue.ends_when_awaited[first_entry]

        times_ns = self._times_ns()
        self.is_timed: Mask = times_ns["duration"] != UNTIMED
        """The times of the other calls are 0."""
        self.duration_ns: Integers = times_ns["duration"] * self.is_timed
        self.blocked_ns: Integers = times_ns["blocked"] * self.is_timed

        self.is_matched: Mask = np.zeros(len(self), bool)
        self.transfer_ns: Integers = np.zeros(len(self), np.int64)
        """The shortest time of any member. 0 where it was not matched."""
        self.awaited: Indexes = np.full(len(self), NONE, np.int32)
        """The same exchange on the member that came last. NONE if this rank did, or nothing is known."""
        self.has_partner: Mask = np.zeros(len(self), bool)
        """Whether any other member's time is known."""
        self.is_bound: Mask = np.zeros(len(self), bool)
        """Some member's time is not known, so the waiting may be longer and the transfer shorter."""
        self.absent: Indexes = np.zeros(len(self), np.int32)
        """Those members, where the group lists them, as an index into `absences`."""
        self.absences: list[tuple[int, ...]] = [()]

    def __len__(self) -> int:
        return len(self.row)

    def batches(self) -> Runs:
        """The messages of each call."""
        return Runs(np.append(0, np.cumsum(self._sizes)))

    def call_of_messages(self) -> Indexes:
        return np.repeat(np.arange(len(self), dtype=np.int32), self._sizes)

    def is_of(self, kind: Kind) -> Mask:
        result: Mask = self.kind == KINDS.index(kind)
        return result

    @property
    def offset_ns(self) -> Integers:
        return np.where(self.is_timed, self._times_ns()["offset"], 0)

    @property
    def exposed_ns(self) -> Integers:
        return np.where(self.is_timed, self._times_ns()["exposed"], 0)

    def wait_ns(self) -> Integers:
        on_host_ns = np.maximum(self.blocked_ns - self.transfer_ns, 0)
        wait_ns = np.where(self._ends_when_awaited, on_host_ns, self.duration_ns - self.transfer_ns)
        return np.where(self.is_matched, wait_ns, 0)

    def own_transfer_ns(self) -> Integers:
        """What is not waiting. A message on the host takes only the time in which its caller waits for it."""
        is_awaited = self._ends_when_awaited & (self.blocked_ns != 0)
        result: Integers = np.where(is_awaited, self.blocked_ns, self.duration_ns) - self.wait_ns()
        return result

    def blocked_wait_ns(self) -> Integers:
        """The waiting that held the rank up. Other work hides an exchange's beginning, and the transfer is its end."""
        result: Integers = np.maximum(np.minimum(self.wait_ns(), self.blocked_ns - self.transfer_ns), 0)
        return result

    def undecided_ns(self, blocked_wait_ns: Integers) -> Integers:
        """The time in which it was held up, and which may be either transfer or waiting for an absent member."""
        return np.where(self.is_bound | ~self.is_matched, self.blocked_ns - blocked_wait_ns, 0)

    def sums_by_rank(self, values: Column) -> dict[int, int]:
        """Of whole numbers, or of a mask, which is counted."""
        sums = np.diff(np.append(0, np.cumsum(values))[self.bounds])
        return dict(zip(self.ranks, sums.tolist(), strict=True))

    @cached_property
    def slices(self) -> dict[int, slice]:
        """By rank: its calls."""
        return {rank: slice(*ends) for rank, ends in zip(self.ranks, pairwise(self.bounds.tolist()), strict=True)}

    def _times_ns(self) -> Column:
        return np.frombuffer(b"".join([each.times_ns for each in self.exchanges.values()]), _TIMING)
