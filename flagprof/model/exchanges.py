"""A rank's communication in one step, as its summary keeps it."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from flagprof.model.collectives import Message

TIMES_OF_AN_EXCHANGE = 4
UNTIMED = -(2**63)
"""Stands for each of the times of an exchange that has no `Timing`."""


@dataclass(slots=True)
class Timing:
    """When an exchange ran, by its own rank's clock."""

    offset_ns: int
    """From the start of the step's wall time."""
    duration_ns: int
    exposed_ns: int
    """The part that no computation hides. Where exchanges overlap, the one that ends first has the time."""
    blocked_ns: int
    """The part of `exposed_ns` in which the rank had no microbatch to work on either."""


@dataclass(slots=True)
class Exchange:
    """One collective, or one batch of sends and receives."""

    messages: tuple[Message, ...]
    timing: Timing | None
    """None where the call was recorded and its work was not."""


@dataclass(slots=True)
class Exchanges:
    """One step's exchanges in the order of the calls. A large job has millions, so they are held as arrays."""

    messages: tuple[Message, ...]
    """Each distinct message once, in the order of their first use."""
    sizes: array[int]
    """How many messages each exchange has."""
    indexes: array[int]
    """The messages of one exchange after another, as indexes into `messages`."""
    times_ns: array[int]
    """The fields of `Timing`, for one exchange after another."""

    @classmethod
    def of(cls, exchanges: Iterable[Exchange]) -> Exchanges:
        index_of: dict[Message, int] = {}
        sizes, indexes, times_ns = array("i"), array("i"), array("q")
        for exchange in exchanges:
            sizes.append(len(exchange.messages))
            indexes.extend([index_of.setdefault(message, len(index_of)) for message in exchange.messages])
            if timing := exchange.timing:
                times_ns.extend((timing.offset_ns, timing.duration_ns, timing.exposed_ns, timing.blocked_ns))
            else:
                times_ns.extend([UNTIMED] * TIMES_OF_AN_EXCHANGE)
        return cls(tuple(index_of), sizes, indexes, times_ns)

    def all_messages(self) -> list[Message]:
        """Each as often as it was sent."""
        return [self.messages[index] for index in self.indexes]

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[Exchange]:
        messages = iter(self.all_messages())
        times_ns = iter(self.times_ns)
        for size in self.sizes:
            timing = Timing(*islice(times_ns, TIMES_OF_AN_EXCHANGE))
            yield Exchange(tuple(islice(messages, size)), None if timing.duration_ns == UNTIMED else timing)


@dataclass
class Traffic:
    """One step's communication in one kind of group."""

    calls: int = 0
    bytes: int | None = 0
    """None where the size of any call was not recorded."""
    exposed_ns: int = 0


@dataclass(frozen=True)
class Schedule:
    """The passes that a rank ran in one step."""

    forwards: int
    chunks: int | None = None
    """How many parts of the model they went through. None where the passes do not say."""
