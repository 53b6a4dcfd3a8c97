"""A step's communication, as a stored summary has it. A message is an index into the rank's list of labels."""

from __future__ import annotations

from array import array
from itertools import chain, islice

from msgspec import Struct

from flagprof.model.collectives import Message, label, parse_label
from flagprof.model.events import Strings
from flagprof.model.exchanges import TIMES_OF_AN_EXCHANGE, UNTIMED, Exchanges, Traffic

TimingV1 = tuple[int, int, int, int]
"""The offset, the duration, the exposed time and the blocked time."""
ExchangeV1 = tuple[list[int], TimingV1 | None]
_NO_TIMES = (UNTIMED,) * TIMES_OF_AN_EXCHANGE
_NO_EXCHANGES = Exchanges.of([])


class TrafficV1(Struct, frozen=True):
    calls: int
    bytes: int | None
    exposed_ns: int


class ScheduleV1(Struct, frozen=True):
    forwards: int
    chunks: int | None = None


def to_stored(exchanges: Exchanges | None, labels: Strings) -> list[ExchangeV1] | None:
    if exchanges is None:
        return None
    label_of = [labels[label(message)] for message in exchanges.messages]
    indexes = iter(exchanges.indexes)
    times_ns = iter(exchanges.times_ns)
    stored: list[ExchangeV1] = []
    for size in exchanges.sizes:
        offset_ns, duration_ns, exposed_ns, blocked_ns = islice(times_ns, TIMES_OF_AN_EXCHANGE)
        times = None if duration_ns == UNTIMED else (offset_ns, duration_ns, exposed_ns, blocked_ns)
        stored.append(([label_of[index] for index in islice(indexes, size)], times))
    return stored


def upgrade(stored: list[ExchangeV1] | None, labels: list[str]) -> Exchanges | None:
    """Raises ValueError for an exchange that has no message, one that the labels lack, or an impossible time."""
    if stored is None:
        return None
    if not stored:
        return _NO_EXCHANGES
    batches = [indexes for indexes, _ in stored]
    if not all(batches):
        raise ValueError("one of its exchanges has no message")
    used = list(chain.from_iterable(batches))
    place_of = {index: place for place, index in enumerate(dict.fromkeys(used))}
    try:
        times_ns = array("q", list(chain.from_iterable([times or _NO_TIMES for _, times in stored])))
    except OverflowError:
        raise ValueError("one of its exchanges has an impossible time") from None
    return Exchanges(
        messages=tuple([_message(index, labels) for index in place_of]),
        sizes=array("i", list(map(len, batches))),
        indexes=array("i", list(map(place_of.__getitem__, used))),
        times_ns=times_ns,
    )


def stored_traffic(traffic: dict[str, Traffic] | None) -> dict[str, TrafficV1] | None:
    if traffic is None:
        return None
    return {kind: TrafficV1(each.calls, each.bytes, each.exposed_ns) for kind, each in traffic.items()}


def upgrade_traffic(stored: dict[str, TrafficV1] | None) -> dict[str, Traffic] | None:
    if stored is None:
        return None
    return {kind: Traffic(each.calls, each.bytes, each.exposed_ns) for kind, each in stored.items()}


def _message(index: int, labels: list[str]) -> Message:
    message = parse_label(labels[index]) if 0 <= index < len(labels) else None
    if message is None:
        raise ValueError("its exchanges and their labels do not fit together")
    return message
