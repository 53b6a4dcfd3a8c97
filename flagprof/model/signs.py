"""All that can be seen of a job's ranks from outside, from which `status` tells who holds the job."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from flagprof.enums import StrEnum
from flagprof.model.flight import Dump, Members
from flagprof.model.pulse import Pulse


class Life(StrEnum):
    """What has become of a rank's process."""

    ALIVE = "alive"
    SUSPENDED = "suspended"
    """It is on this host, and a signal or a debugger has stopped it."""
    MUTE = "mute"
    """It is on this host and exists, but its pulse has ceased."""
    SILENT = "silent"
    """It is on another host, and writes nothing."""
    GONE = "gone"
    """It has ended without a word: it was killed, or it crashed."""
    FAILED = "failed"
    EXITED = "exited"
    """It has left Python in order. Its exit status is not known."""
    UNKNOWN = "unknown"
    """There is no more of it than a dump."""

    @property
    def has_ended(self) -> bool:
        return self in (Life.GONE, Life.FAILED, Life.EXITED)


class Place(NamedTuple):
    """What a rank's stacks show."""

    stack: list[str]
    """Where its training is, innermost first, without flagprof's wrappers."""
    line: str | None
    """The innermost entry of `stack` outside torch and the standard library."""
    activity: str | None = None
    """By the names on the stack."""
    in_communication: bool = False
    in_torch: bool = False
    """Its innermost frame is one of torch's."""
    other_threads: list[list[str]] | None = None


@dataclass(slots=True)
class Saved:
    """What a rank has saved since its last step."""

    place: Place | None = None
    """None where it has saved no stacks."""
    holds_gil: bool = False
    """The stacks were written while C code held the GIL, so there are no dumps."""
    is_communicating: bool = False
    """It finishes no step, but its collectives come and go."""
    dumps: list[Dump] = field(default_factory=list)
    """One for each backend."""
    members: dict[str, Members] = field(default_factory=dict)
    """Those of its groups, by their names."""


@dataclass(kw_only=True)
class Signs:
    """Those of one rank."""

    rank: int
    life: Life
    source: str
    """Its folder, or its dump."""
    host: str | None = None
    pulse: Pulse | None = None
    step: int | None = None
    """The one that is running or comes next."""
    age_ns: int | None = None
    """The time since its last step, or at least this much where it has fallen silent."""
    is_stalled: bool = False
    saved: Saved = field(default_factory=Saved)


@dataclass
class JobSigns:
    ranks: list[Signs]
    world_size: int
    run_id: str | None = None
    """None for a folder of dumps."""
    is_watched: bool = True
    missing_ranks: list[int] = field(default_factory=list)
    """Those that should have left something to read, and have not."""
    unreadable: list[str] = field(default_factory=list)
    """One message for each file that could not be read."""
    stalled_attempts: list[int] = field(default_factory=list)
    """The earlier attempts of the run that ended in a stall."""
