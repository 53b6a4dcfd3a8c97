"""The distinct messages of each of a job's ranks. A call then needs to hold only a number for each of its messages."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from flagprof.analysis.job.arrays import Column, Floats, Indexes
from flagprof.analysis.job.bandwidth import bus_bytes
from flagprof.config.selection import MAX_RANKS, abridged
from flagprof.model.collectives import HCCL, Group, Message, Operation
from flagprof.model.events import NONE, Mask
from flagprof.model.exchanges import Exchanges
from flagprof.model.groups import Kind, kind_of

KINDS = list(Kind)
"""An array holds a kind as its index here."""

_SIZED_ALIKE = (Operation.ALL_REDUCE, Operation.BROADCAST, Operation.REDUCE, Operation.SEND, Operation.RECV)
"""All members give these the same number of bytes."""
_NEEDS_THE_OTHERS = (
    Operation.RECV,
    Operation.ALL_REDUCE,
    Operation.ALL_GATHER,
    Operation.REDUCE_SCATTER,
    Operation.ALL_TO_ALL,
    Operation.BARRIER,
)

_Key = TypeVar("_Key", bound=Hashable)


class Channel(NamedTuple):
    """What is matched in order: a group's collectives, or the messages from one rank to another in a group."""

    group_name: str | None
    members: tuple[int, ...] | None
    """For messages, the sender and then the receiver. None where only the group's name and size are known."""
    size: int
    is_point_to_point: bool = False

    def __str__(self) -> str:
        if self.members is None:
            return f"the collectives of group {self.group_name}"
        if self.is_point_to_point:
            return f"the messages from rank {self.members[0]} to rank {self.members[1]}"
        return f"the collectives of ranks {abridged(self.members)}"


class Numbers(dict[_Key, int], Generic[_Key]):
    """Gives each key the next number when it is first looked up."""

    def __missing__(self, key: _Key) -> int:
        number = self[key] = len(self)
        return number


class _GroupFacts(NamedTuple):
    members: tuple[int, ...] | None
    member_set: frozenset[int]
    channel: int
    partners: int


class Catalogue:
    """An entry is one message of one rank. The arrays here have a value for each entry."""

    def __init__(self, steps: Iterable[dict[int, Exchanges]], world_size: int | None) -> None:
        """Each step's exchanges are by rank."""
        self._world_size = world_size
        self._groups: dict[Group, _GroupFacts] = {}
        self._channels: Numbers[Channel] = Numbers()
        self._partners: Numbers[tuple[int, ...] | int | None] = Numbers()
        self._sequences: Numbers[int] = Numbers()
        self._forms: Numbers[Hashable] = Numbers()
        self._examples: list[Message] = []

        self.first_entries: list[list[int]] = []
        """For each step and each of its ranks: the entry of the first of its distinct messages. The others follow."""
        self.messages: list[Message] = []
        rows: list[int] = []
        latest: dict[int, tuple[tuple[Message, ...], int]] = {}
        for step in steps:
            for rank, exchanges in step.items():
                if rank not in latest or latest[rank][0] != exchanges.messages:
                    latest[rank] = exchanges.messages, len(self.messages)
                    self.messages += exchanges.messages
                    for message in exchanges.messages:
                        rows += self._row(rank, message)
            self.first_entries.append([latest[rank][1] for rank in step])

        self.channels = list(self._channels)
        form, channel, is_outsider, partners, sequence = np.array(rows, np.int32).reshape(-1, 5).T.copy()
        self.form: Indexes = form
        """Equal for messages that differ only in their group's members, their peer or their sequence number."""
        self.channel: Indexes = channel
        """An index into `channels`. NONE where too little was recorded to tell who took part."""
        self.is_outsider: Mask = is_outsider > 0
        """The group lists its members, and the rank is none of them."""
        self.partners: Indexes = partners
        """Equal for messages to the same peer, and for collectives of the same ranks."""
        self.sequence: Indexes = sequence

    def column(self, figure: Callable[[Message], Any], dtype: DTypeLike) -> Column:
        """For a figure that is the same for all messages of one form."""
        return np.array([figure(message) for message in self._examples], dtype)[self.form]

    def _numbers(self, key: Callable[[Message], Hashable]) -> Indexes:
        """As `column`, with equal numbers for equal keys, and NONE for None."""
        numbers: Numbers[Hashable] = Numbers()
        return self.column(lambda message: NONE if key(message) is None else numbers[key(message)], np.int32)

    def as_peers(self, ranks: list[int]) -> Indexes:
        """For each rank, what `partners` holds for a message that names it as its peer."""
        return np.array([self._partners.get(rank, NONE) for rank in ranks])

    @cached_property
    def members(self) -> Indexes:
        """The size of its channel, where it has one."""
        sizes: Indexes = np.array([*(min(channel.size, sys.maxsize) for channel in self.channels), 0])[self.channel]
        return sizes

    @cached_property
    def kind(self) -> Indexes:
        return self.column(lambda message: KINDS.index(kind_of(message)), np.int8)

    @cached_property
    def bus_bytes(self) -> Floats:
        return self.column(lambda message: bus_bytes(message) or 0, np.float64)

    @cached_property
    def needs_the_others(self) -> Mask:
        """Whether it cannot end before the other members have begun."""
        return self.column(lambda message: message.operation in _NEEDS_THE_OTHERS, bool)

    @cached_property
    def ends_when_awaited(self) -> Mask:
        return self.column(lambda message: message.ends_when_awaited, bool)

    @cached_property
    def is_receive(self) -> Mask:
        return self.column(lambda message: message.operation is Operation.RECV, bool)

    @cached_property
    def must_agree(self) -> dict[str, Indexes]:
        """What is equal on all members of one collective that have recorded it, by its name."""
        return {
            "operations": self._numbers(lambda each: None if each.operation.is_point_to_point else each.operation),
            "sizes": self._numbers(lambda each: each.bytes if each.operation in _SIZED_ALIKE else None),
            "sequence numbers": self.sequence,
        }

    def _row(self, rank: int, message: Message) -> tuple[int, int, bool, int, int]:
        group = message.group
        facts = self._groups.get(group) or self._add_group(group)
        peer = message.peer
        form = self._forms[message.operation, message.bytes, group.description, group.size, group.backend, peer is None]
        if form == len(self._examples):
            self._examples.append(message)
        partners = facts.partners if peer is None else self._partners[peer]
        sequence = NONE if message.sequence is None else self._sequences[message.sequence]
        if message.operation.is_point_to_point:
            return form, self._channel_between(rank, message, facts.members), False, partners, sequence
        return form, facts.channel, bool(facts.members) and rank not in facts.member_set, partners, sequence

    def _add_group(self, group: Group) -> _GroupFacts:
        members = group.ranks
        if members is None and group.size and group.size == self._world_size:
            members = tuple(range(group.size))
        channel = NONE
        if members:
            channel = self._channels[Channel(group.name, members, len(members))]
        elif group.name and group.size:
            channel = self._channels[Channel(group.name, None, group.size)]
        elif group.name and group.backend == HCCL:  # With no size, some member may always be unrecorded.
            channel = self._channels[Channel(group.name, None, MAX_RANKS)]
        self._groups[group] = _GroupFacts(members, frozenset(members or ()), channel, self._partners[group.ranks])
        return self._groups[group]

    def _channel_between(self, rank: int, message: Message, members: tuple[int, ...] | None) -> int:
        peer = message.peer
        if peer is None and members and len(members) == 2:
            peer = members[1] if members[0] == rank else members[0]
        if peer is None or peer == rank:
            return NONE
        ends = (rank, peer) if message.operation is Operation.SEND else (peer, rank)
        return self._channels[Channel(message.group.name, ends, size=2, is_point_to_point=True)]
