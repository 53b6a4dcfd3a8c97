"""A watched rank's signs of life, and what it saves when it stalls. The trainer uses this: standard library only."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from flagprof.enums import StrEnum

PULSE_S = 1.0
"""A rank that is alive writes its pulse at least this often."""


class Ending(StrEnum):
    FINISHED = "finished"
    FAILED = "failed"
    """By an exception or a signal."""


@dataclass(frozen=True, kw_only=True)
class Pulse:
    """Every length of time is measured on the rank's own steady clock, so no two hosts need agree."""

    time_ns: int
    """On the Unix clock of the rank's host."""
    step: int | None
    """The step that is running or comes next. None before the first has begun."""
    last_step: int | None
    """The last one that finished."""
    age_ns: int
    """The time since then, or since the first step began."""
    timeout_ns: int
    activity: str | None
    """The checkpoint, evaluation, logging or capture that is under way."""
    step_ns: int | None
    """The median of the recent steps, each with the time before it."""
    steps_per_s: float | None
    """Over the same steps."""
    training_ns: int
    """The time that has gone into finished steps."""
    outside_ns: dict[str, int]
    """The rest of the time up to the last step's end, by activity."""
    stalls: int
    """How many it has had, with the present one."""
    has_snapshot: bool
    """Whether the folder's snapshot was taken since the last step."""
    snapshot_is_stale: bool
    """Collectives have begun or ended since that snapshot."""
    gil_offset: int
    """What the file of stacks under a held GIL has from this byte on was written after this pulse."""
    uses_gpu: bool
    peak_host_bytes: int | None
    peak_device_bytes: int | None
    ending: Ending | None
    """None until the rank closes."""
    reads_shared_requests: bool = True
    """False for a rank of an earlier release, which looks for requests only in its own folder."""

    @property
    def is_stalled(self) -> bool:
        return self.is_stalled_at(self.age_ns)

    def is_stalled_at(self, age_ns: int) -> bool:
        """For a rank whose age is known better than from this pulse."""
        return age_ns >= self.timeout_ns and self.ending is not Ending.FINISHED


class Frame(NamedTuple):
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file.rpartition('/')[2]}:{self.line} {self.function}"


class Thread(NamedTuple):
    name: str
    frames: list[Frame]
    """The innermost comes first."""
    calls_wait: bool = False
    """Its innermost line calls a `wait` that is written in C, as that of a send or a receive is."""

    @property
    def was_started_by_python(self) -> bool:
        """False for the main thread, and for those of C code, such as autograd's."""
        return bool(self.frames) and self.frames[-1].function == "_bootstrap"


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """A rank that has finished no step for some time."""

    last_step: int | None
    threads: list[Thread]
    """The one that trains comes first."""
    is_communicating: bool
    """It keeps making collectives, as in a long evaluation. There are no dumps then."""
    groups: dict[str, str]
    """The members of each process group by its name, as in `0-3,8`. gloo's dumps lack them."""
    dumps: list[str]
    """The names of the Flight Recorder's dumps in the rank's folder."""
