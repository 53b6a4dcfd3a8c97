"""A rank's communication in one step, as its summary keeps it."""

from __future__ import annotations

from dataclasses import dataclass

from flagprof.model.collectives import Message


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
