"""What one call of a collective says about itself, and its spelling as the name of a range.

Every profiler can record a named range, so that is how a collective travels from the trainer to the summary:

    collective:send group=30 description=PIPELINE_MODEL_PARALLEL_GROUP ranks=0:8:2 backend=nccl bytes=4096 peer=2

The trainer uses this, so it needs only the standard library.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from urllib.parse import quote, unquote

from flagprof.enums import StrEnum

COLLECTIVE_PREFIX = "collective:"
SERIES_PREFIX = "collectives:"
"""Begins the name of a range that stands for the calls since the last such range: their labels, then their order."""
WAIT_NAME = "waiting for a collective"
"""The range in which a thread waits for work on the host. That work's own range lasts until the wait's end."""
WAIT = re.compile(f"^{WAIT_NAME}$")
HOST_WORK = re.compile(r"^(?:gloo|mpi):")
"""The ranges in which a backend on the host does a collective's work."""
MICROBATCH_NAME = "microbatch:{microbatch} chunk:{chunk}"
"""The range inside a forward or backward phase that says which one it is. Both numbers count from 0."""
MICROBATCH_PATTERN = re.compile(r"^microbatch:(\d{1,9}) chunk:(\d{1,9})$")
HCCL = "hccl"
"""The backend of a group whose name is that of an HCCL communicator, which no other group of its job has."""

_MOST_RANKS = 1 << 20
_HOST_BACKENDS = ("gloo", "mpi")
_COUNT = re.compile("[0-9]{1,18}")


class Operation(StrEnum):
    ALL_REDUCE = "all_reduce"
    ALL_GATHER = "all_gather"
    REDUCE_SCATTER = "reduce_scatter"
    ALL_TO_ALL = "all_to_all"
    BROADCAST = "broadcast"
    REDUCE = "reduce"
    GATHER = "gather"
    SCATTER = "scatter"
    BARRIER = "barrier"
    SEND = "send"
    RECV = "recv"
    SEND_RECV = "send_recv"
    """A kernel of that name with no record of its call. It may be sends, receives or an all-to-all."""
    UNKNOWN = "unknown"

    @property
    def is_point_to_point(self) -> bool:
        return self in (Operation.SEND, Operation.RECV)


_OPERATIONS = frozenset(Operation)
# A barrier is made of an all-reduce and named after both, and `reduce` is a part of other names.
_LONGEST_FIRST = (Operation.BARRIER, *sorted(_OPERATIONS - {Operation.UNKNOWN}, key=lambda name: (-len(name), name)))


@dataclass(frozen=True, slots=True)
class Group:
    """A process group. What was not recorded is None."""

    name: str | None = None
    """The name that all its members know it by."""
    description: str | None = None
    ranks: tuple[int, ...] | None = None
    """The global ranks of its members, in the group's own order."""
    size: int | None = None
    backend: str | None = None
    """The library that moves this call's tensors, such as `nccl`."""

    @property
    def works_on_host(self) -> bool:
        """Whether its collectives launch no kernel."""
        return self.backend in _HOST_BACKENDS

    def __hash__(self) -> int:
        """Without going through all the members, of which there may be thousands."""
        return hash((self.name, self.description, self.ranks and self.ranks[:2], self.size))

    def __reduce__(self) -> tuple[Callable[..., Group], tuple[object, ...]]:
        """A process that receives the summaries of all members then holds the list of members only once."""
        return _shared_group, (self.name, self.description, _members_in_brief(self), self.size, self.backend)


@functools.lru_cache(maxsize=1024)
def _members_in_brief(group: Group) -> Sequence[int] | None:
    """Evenly spaced ranks are given as a range, which stays short in the largest job."""
    ranks = group.ranks
    if ranks and len(ranks) > 2 and (stride := ranks[1] - ranks[0]) > 0:
        spaced = range(ranks[0], ranks[0] + stride * len(ranks), stride)
        if tuple(spaced) == ranks:
            return spaced
    return ranks


@functools.lru_cache(maxsize=1 << 14)
def _shared_group(
    name: str | None, description: str | None, ranks: Sequence[int] | None, size: int | None, backend: str | None
) -> Group:
    return Group(name, description, None if ranks is None else tuple(ranks), size, backend)


@dataclass(frozen=True, slots=True)
class Message:
    """One call of a collective, or one send or receive. What was not recorded is None."""

    operation: Operation
    group: Group = Group()
    bytes: int | None = None
    """As nccl-tests counts them: the output of a gather, the input of a scatter or an all-to-all, else the buffer."""
    peer: int | None = None
    """The global rank at the other end of a send or a receive."""
    received_bytes: int | None = None
    """The output of an all-to-all."""
    sequence: int | None = None
    """The group's own count of its collectives."""

    @property
    def ends_when_awaited(self) -> bool:
        """A send or a receive on the host is recorded as lasting until its caller has waited for it."""
        return self.operation.is_point_to_point and self.group.works_on_host

    def __reduce__(self) -> tuple[type[Message], tuple[object, ...]]:
        """This is several times as fast as the way in which a frozen record is otherwise unpickled."""
        return Message, (self.operation, self.group, self.bytes, self.peer, self.received_bytes, self.sequence)


@functools.lru_cache(maxsize=1024)
def operation_named(name: str) -> Operation | None:
    """The operation in the name of a call or a kernel, as in `_allgather_base` or `ncclDevKernel_AllReduce_Sum`."""
    letters = re.sub("[^a-z]", "", name.partition("(")[0].lower()).replace("receive", "recv")
    return next((operation for operation in _LONGEST_FIRST if operation.replace("_", "") in letters), None)


def label(message: Message) -> str:
    """The name of the range that stands for a message."""
    fields = {
        "bytes": message.bytes,
        "peer": message.peer,
        "received": message.received_bytes,
        "sequence": message.sequence,
    }
    return f"{COLLECTIVE_PREFIX}{message.operation}{_spell_group(message.group)}{_spell_fields(fields)}"


@functools.lru_cache(maxsize=1 << 14)
def parse_label(name: str) -> Message | None:
    """None for a name that is no label. A field that makes no sense counts as not recorded."""
    if not name.startswith(COLLECTIVE_PREFIX):
        return None
    word, *pairs = name.removeprefix(COLLECTIVE_PREFIX).split(" ")
    if word not in _OPERATIONS:
        return None
    fields = {key: unquote(value) for key, _, value in (pair.partition("=") for pair in pairs)}
    ranks = _parse_ranks(fields.get("ranks", ""))
    size = len(ranks) if ranks else _parse_count(fields.get("size"))
    return Message(
        operation=Operation(word),
        group=Group(fields.get("group"), fields.get("description"), ranks, size, fields.get("backend")),
        bytes=_parse_count(fields.get("bytes")),
        peer=_parse_count(fields.get("peer")),
        received_bytes=_parse_count(fields.get("received")),
        sequence=_parse_count(fields.get("sequence")),
    )


def series_label(labels: list[str]) -> str:
    """As in `collectives:LABEL;LABEL;0,1,0,1`."""
    numbers = {text: str(number) for number, text in enumerate(dict.fromkeys(labels))}
    return SERIES_PREFIX + ";".join([*numbers, ",".join(numbers[text] for text in labels)])


def parse_series(name: str) -> list[Message]:
    """Empty for a name that is no series, or that has been cut short before its order."""
    *labels, order = name.removeprefix(SERIES_PREFIX).split(";")
    messages = {str(number): parse_label(text) for number, text in enumerate(labels)}
    series = [messages.get(number) for number in order.split(",")]
    known = [message for message in series if message]
    return known if name.startswith(SERIES_PREFIX) and len(known) == len(series) else []


@functools.lru_cache(maxsize=1024)
def _spell_group(group: Group) -> str:
    fields: dict[str, object] = {"group": group.name, "description": group.description}
    if ranks := _members_in_brief(group):
        fields["ranks"] = _spell_ranks(ranks)
    else:
        fields["size"] = group.size
    fields["backend"] = group.backend
    return _spell_fields(fields)


def _spell_fields(fields: dict[str, object] | dict[str, int | None]) -> str:
    known = {key: str(value) for key, value in fields.items() if value is not None}
    return "".join(f" {key}={quote(value, safe=':,', errors='replace')}" for key, value in known.items())


def _spell_ranks(ranks: Sequence[int]) -> str:
    if isinstance(ranks, range):
        return f"{ranks.start}:{ranks.stop}:{ranks.step}"
    return ",".join(map(str, ranks))


@functools.lru_cache(maxsize=1024)
def _parse_ranks(text: str) -> tuple[int, ...] | None:
    if match := re.fullmatch("([0-9]{1,7}):([0-9]{1,7}):([1-9][0-9]{0,6})", text):
        spaced = range(*map(int, match.groups()))
        return tuple(spaced) if 0 < len(spaced) <= _MOST_RANKS else None
    if re.fullmatch("[0-9]{1,7}(?:,[0-9]{1,7})*", text):
        return tuple(map(int, text.split(",")))
    return None


def _parse_count(text: str | None) -> int | None:
    return int(text) if text and _COUNT.fullmatch(text) else None
