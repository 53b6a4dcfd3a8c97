"""A step's communication, as a stored summary has it. A message is an index into the rank's list of labels."""

from __future__ import annotations

from msgspec import Struct

from flagprof.model.collectives import Message, label, parse_label
from flagprof.model.events import Strings
from flagprof.model.exchanges import Exchange, Timing, Traffic

TimingV1 = tuple[int, int, int, int]
"""The offset, the duration, the exposed time and the blocked time."""
ExchangeV1 = tuple[list[int], TimingV1 | None]


class TrafficV1(Struct, frozen=True):
    calls: int
    bytes: int | None
    exposed_ns: int


class ScheduleV1(Struct, frozen=True):
    forwards: int
    chunks: int | None = None


def to_stored(exchanges: list[Exchange] | None, labels: Strings) -> list[ExchangeV1] | None:
    if exchanges is None:
        return None
    stored: list[ExchangeV1] = []
    for exchange in exchanges:
        times = None
        if timing := exchange.timing:
            times = timing.offset_ns, timing.duration_ns, timing.exposed_ns, timing.blocked_ns
        stored.append(([labels[label(message)] for message in exchange.messages], times))
    return stored


def upgrade(stored: list[ExchangeV1] | None, labels: list[str]) -> list[Exchange] | None:
    """Raises ValueError for an exchange that has no message, or one that the labels lack."""
    if stored is None:
        return None
    exchanges = []
    for indexes, times in stored:
        if not indexes:
            raise ValueError("one of its exchanges has no message")
        messages = tuple(_message(index, labels) for index in indexes)
        exchanges.append(Exchange(messages, Timing(*times) if times else None))
    return exchanges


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
