"""Find each collective on all its members, and split its time into waiting and transfer.

A collective ends for all its members together, so the one that comes last spends the least time in it. That time is
the transfer, and the rest of each member's time is waiting. Only durations are compared, so no clocks need agree.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import chain

from flagprof.config.selection import MAX_RANKS, compact
from flagprof.model.collectives import HCCL, Group, Message, Operation
from flagprof.model.exchanges import Exchange, Timing
from flagprof.model.groups import Kind, kind_of

_SIZED_ALIKE = (Operation.ALL_REDUCE, Operation.BROADCAST, Operation.REDUCE, Operation.SEND, Operation.RECV)
"""All members give these the same number of bytes."""
_NEEDS_ALL = (
    Operation.ALL_REDUCE,
    Operation.ALL_GATHER,
    Operation.REDUCE_SCATTER,
    Operation.ALL_TO_ALL,
    Operation.BARRIER,
)


@dataclass(frozen=True)
class Channel:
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
        return f"the collectives of ranks {compact(self.members)}"


@dataclass(eq=False, slots=True)
class Call:
    """One exchange of one rank, with what the other ranks' traces tell about it."""

    rank: int
    messages: tuple[Message, ...]
    timing: Timing | None
    transfer_ns: int | None = None
    """The shortest time of any member. None where it was not matched."""
    awaited: Call | None = None
    """The same exchange on the member that came last. None if this rank did, or nothing is known."""
    has_partner: bool = False
    """Whether any other member's time is known."""
    is_bound: bool = False
    """Some member's time is not known, so the waiting may be longer and the transfer shorter."""
    absent: tuple[int, ...] = ()
    """Those members, where the group lists them."""

    @property
    def kind(self) -> Kind:
        return kind_of(self.messages[0])

    @property
    def wait_ns(self) -> int:
        if self.timing is None or self.transfer_ns is None:
            return 0
        if self.messages[0].ends_when_awaited:
            return max(self.timing.blocked_ns - self.transfer_ns, 0)
        return self.timing.duration_ns - self.transfer_ns

    @property
    def own_transfer_ns(self) -> int:
        """What is not waiting. A message on the host takes only the time in which its caller waits for it."""
        if self.messages[0].ends_when_awaited and self.blocked_ns:
            return self.blocked_ns - self.wait_ns
        return self.timing.duration_ns - self.wait_ns if self.timing else 0

    @property
    def blocked_ns(self) -> int:
        return self.timing.blocked_ns if self.timing else 0

    @property
    def blocked_wait_ns(self) -> int:
        """The waiting that held the rank up. Other work hides an exchange's beginning, and the transfer is its end."""
        if self.transfer_ns is None:
            return 0
        return max(min(self.wait_ns, self.blocked_ns - self.transfer_ns), 0)

    @property
    def undecided_ns(self) -> int:
        """The time in which it was held up, and which may be either transfer or waiting for an absent member."""
        if self.is_bound or self.transfer_ns is None:
            return self.blocked_ns - self.blocked_wait_ns
        return 0


@dataclass(slots=True)
class Side:
    """One member's part in one collective."""

    call: Call
    message: Message

    @property
    def needs_the_others(self) -> bool:
        """Whether it cannot end before the other members have begun."""
        return self.message.operation is Operation.RECV or self.message.operation in _NEEDS_ALL


@dataclass
class Matching:
    """One step of a job."""

    calls: dict[int, list[Call]]
    """By rank, in the order of the calls."""
    matches: dict[Channel, list[list[Side]]] = field(default_factory=dict)
    """Each channel's collectives, each with its timed sides."""
    mismatches: dict[Channel, str] = field(default_factory=dict)
    """The channels that were left out, and why."""


def match(exchanges: dict[int, list[Exchange]], world_size: int | None) -> Matching:
    """`exchanges` are those of one step, by rank."""
    calls = {rank: [Call(rank, each.messages, each.timing) for each in own] for rank, own in exchanges.items()}
    channels: defaultdict[Channel, dict[int, list[Side]]] = defaultdict(dict)
    for rank, own in calls.items():
        for call in own:
            for message in call.messages:
                if channel := _channel_of(rank, message, world_size):
                    channels[channel].setdefault(rank, []).append(Side(call, message))

    matching = Matching(calls)
    has_groups = {rank for sides in channels.values() for rank in sides}
    for channel, sides in channels.items():
        if reason := _mismatch(channel, sides, has_groups):
            matching.mismatches[channel] = reason
            continue
        matches = [[side for side in each if side.call.timing] for each in zip(*sides.values(), strict=True)]
        matching.matches[channel] = [each for each in matches if each]
        for each in matching.matches[channel]:
            _split(channel, each)
    _shorten_by_round_trips(matching)
    return matching


def _channel_of(rank: int, message: Message, world_size: int | None) -> Channel | None:
    """None where too little was recorded to tell who took part."""
    group = message.group
    members = _members(group, world_size)
    if message.operation.is_point_to_point:
        peer = message.peer
        if peer is None and members and len(members) == 2:
            peer = members[1] if members[0] == rank else members[0]
        if peer is None or peer == rank:
            return None
        ends = (rank, peer) if message.operation is Operation.SEND else (peer, rank)
        return Channel(group.name, ends, size=2, is_point_to_point=True)
    if members:
        return Channel(group.name, members, len(members))
    if group.name and group.size:
        return Channel(group.name, None, group.size)
    if group.name and group.backend == HCCL:  # With no size, some member may always be unrecorded.
        return Channel(group.name, None, MAX_RANKS)
    return None


def _members(group: Group, world_size: int | None) -> tuple[int, ...] | None:
    if group.ranks is None and group.size and group.size == world_size:
        return tuple(range(group.size))
    return group.ranks


def _mismatch(channel: Channel, sides: dict[int, list[Side]], has_groups: set[int]) -> str | None:
    """Why the members' calls cannot be the same collectives, or None if they can."""
    if len(sides) > channel.size or (channel.members and not sides.keys() <= set(channel.members)):
        return "a rank that is no member made some"
    counts = {rank: len(own) for rank, own in sides.items()}
    counts |= {rank: 0 for rank in channel.members or () if rank in has_groups and rank not in sides}
    fewest = min(counts, key=counts.__getitem__)
    most = max(counts, key=counts.__getitem__)
    if counts[fewest] != counts[most]:
        return f"rank {most} has {counts[most]} and rank {fewest} has {counts[fewest]}"
    for collective in zip(*sides.values(), strict=True):
        messages = [side.message for side in collective]
        if not channel.is_point_to_point and len({message.operation for message in messages}) > 1:
            return "their operations differ"
        if messages[0].operation in _SIZED_ALIKE and len({message.bytes for message in messages} - {None}) > 1:
            return "their sizes differ"
        if len({message.sequence for message in messages} - {None}) > 1:
            return "their sequence numbers differ"
    return None


def _split(channel: Channel, sides: list[Side]) -> None:
    """A batch takes part in several matches, and keeps the one with the shortest transfer."""
    last = min((side.call for side in sides), key=_duration_ns)
    transfer_ns = _duration_ns(last)
    absent: tuple[int, ...] = ()
    if len(sides) < channel.size and channel.members:
        absent = tuple(sorted(set(channel.members) - {side.call.rank for side in sides}))
    for side in sides:
        call = side.call
        call.has_partner |= len(sides) > 1
        call.is_bound |= len(sides) < channel.size
        call.absent = call.absent or absent
        if call.transfer_ns is None or transfer_ns < call.transfer_ns:
            call.transfer_ns = transfer_ns
            call.awaited = None if last is call else last


def _shorten_by_round_trips(matching: Matching) -> None:
    """Messages on the host do not end together, so even the shorter side may be mostly waiting, or other work.

    From one side's start to the other's end is a time on two clocks. Add that of the quickest trip the other way, and
    the clocks' offset cancels: what is left is no less than the transfer.
    """
    messages = [
        (sides[0].call, sides[1].call) if sides[1].needs_the_others else (sides[1].call, sides[0].call)
        for matches in matching.matches.values()
        for sides in matches
        if len(sides) == 2 and sides[0].message.ends_when_awaited
    ]
    if not messages:
        return
    quickest_ns = _quickest_trips(matching, messages)
    least_wait_ns = min(call.blocked_ns for message in messages for call in message)
    for send, recv in messages:
        for later, earlier in ((send, recv), (recv, send)):
            back_ns = quickest_ns.get((earlier.rank, later.rank))
            if back_ns is None:
                continue
            round_trip_ns = _trip_ns(later, earlier) + back_ns
            if round_trip_ns <= 0:
                if later is recv:  # The send was buffered, and ended before its receive began.
                    continue
                round_trip_ns = least_wait_ns  # The clocks have drifted.
            if round_trip_ns < (later.transfer_ns or 0):
                later.transfer_ns = earlier.transfer_ns = round_trip_ns
                later.awaited = None
                earlier.awaited = later


def _quickest_trips(matching: Matching, messages: list[tuple[Call, Call]]) -> dict[tuple[int, int], int]:
    """For ranks that exchange messages, the least time from one to the other, on their two clocks."""
    trips_ns: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
    partners: defaultdict[int, set[int]] = defaultdict(set)
    for send, recv in messages:
        trips_ns[send.rank, recv.rank].append(_trip_ns(send, recv))
        partners[send.rank].add(recv.rank)
        partners[recv.rank].add(send.rank)
    # A collective ends for all together, so it is a trip between any two members, in the time of its transfer.
    of_groups = [matches for channel, matches in matching.matches.items() if not channel.is_point_to_point]
    for sides in chain.from_iterable(of_groups):
        calls = {side.call.rank: side.call for side in sides if side.needs_the_others}
        for rank, call in calls.items():
            for partner in partners[rank] & calls.keys():
                trips_ns[rank, partner].append(_end_ns(calls[partner]) - _end_ns(call) + (call.transfer_ns or 0))
    return {pair: min(times_ns) for pair, times_ns in trips_ns.items()}


def _trip_ns(source: Call, target: Call) -> int:
    """From the start of one to the end of the other."""
    return _end_ns(target) - _end_ns(source) + _duration_ns(source)


def _end_ns(call: Call) -> int:
    assert call.timing
    return call.timing.offset_ns + call.timing.duration_ns


def _duration_ns(call: Call) -> int:
    assert call.timing
    return call.timing.duration_ns
