"""What a rank reports as it trains, and what it is asked. The trainer uses this: standard library only."""

from __future__ import annotations

from typing import NamedTuple


class StepRecord(NamedTuple):
    """A step has finished."""

    step: int
    start_ns: int
    """On the Unix clock."""
    boot_ns: int | None
    """The same instant, counted from the host's boot."""
    host_ns: int
    capture: str | None = None
    """The name of the capture that holds it. None for a step that was only watched."""


class CountsRecord(NamedTuple):
    """A captured step has been counted."""

    step: int
    capture: str | None
    kernels: int | None
    kernel_ns: int | None
    operators: int | None
    wall_ns: int | None
    completeness: str | None


class TriggerRecord(NamedTuple):
    """The rank has answered a request, at the beginning of `step`."""

    step: int
    request: str
    start: int
    end: int
    accepted: bool


class SkippedRecord(NamedTuple):
    """The trainer passed over the number of a step that was to be captured."""

    step: int


Record = StepRecord | CountsRecord | TriggerRecord | SkippedRecord


class RangeRecord(NamedTuple):
    """A range inside a captured step, on the Unix clock."""

    name: str
    thread: int
    """As the operating system numbers it."""
    start_ns: int
    end_ns: int


class Request(NamedTuple):
    """From `flagprof trigger`: capture the steps `start <= step < end`."""

    name: str
    start: int
    end: int
