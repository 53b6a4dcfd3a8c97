"""The fields of a torch.profiler event that are read. The decoder passes over all others."""

from __future__ import annotations

from typing import Generic, TypeVar

import msgspec

ABSENT = msgspec.Raw()

Microseconds = TypeVar("Microseconds")


class Args(msgspec.Struct, gc=False, frozen=True):
    correlation: int | None = None
    stream: int | str | None = None
    device: int | str | None = None
    graph: int | None = msgspec.field(default=None, name="graph id")
    shapes: msgspec.Raw = msgspec.field(default=ABSENT, name="Input Dims")
    types: msgspec.Raw = msgspec.field(default=ABSENT, name="Input type")
    values: msgspec.Raw = msgspec.field(default=ABSENT, name="Concrete Inputs")


class Event(msgspec.Struct, Generic[Microseconds], gc=False):
    ph: str
    """Its phase, which is X for an event with a start and a duration."""
    cat: str | None = None
    name: str = ""
    pid: int | str | None = None
    tid: int | str | None = None
    ts: Microseconds | None = None
    dur: Microseconds | None = None
    args: Args = Args()
