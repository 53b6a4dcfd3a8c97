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
    inside_ns: dict[str, int] | None = None
    """The host's time in each named part of it. Phases are timed only on a watched rank."""
    before_ns: dict[str, int] | None = None
    """The same for the time since the step before ended."""
    forward_cpu_ns: int | None = None
    """The time that the training thread spent on a core in the forward pass."""
    gc_ns: int | None = None
    """The time in garbage collections since the step before ended. It lies within the other parts."""

    def gap_since(self, earlier: StepRecord) -> int:
        """By the steady clock where both have it, since the Unix clock can be set."""
        if earlier.boot_ns is None or self.boot_ns is None:
            return self.start_ns - earlier.start_ns - earlier.host_ns
        return self.boot_ns - earlier.boot_ns - earlier.host_ns


class DeviceRecord(NamedTuple):
    """The GPU has got through a watched step."""

    step: int
    inside_ns: dict[str, int]
    """The time that its stream took over each part, whether busy, idle or waiting for other ranks."""
    backlog_ns: int
    """How far it was behind the host, summed over the ends of the forward and backward passes."""
    peak_bytes: int | None
    """The most memory that torch has allocated on it, since the trainer last reset that figure."""


class StallRecord(NamedTuple):
    """The rank has finished no step for its time-out. `step` is the one that is running or comes next."""

    step: int
    age_ns: int
    activity: str | None


class ResumedRecord(NamedTuple):
    """The step at which the rank stalled has finished, this long after the one before."""

    step: int
    age_ns: int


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


Record = StepRecord | CountsRecord | TriggerRecord | SkippedRecord | DeviceRecord | StallRecord | ResumedRecord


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
