"""What torch's Flight Recorder knows of one rank's latest collectives."""

from __future__ import annotations

from dataclasses import dataclass, field

from flagprof.model.pulse import Frame


@dataclass(frozen=True, slots=True)
class Call:
    group: str
    """Its name, which all members share."""
    description: str
    operation: str
    """As torch calls it, without the backend: `all_reduce`, `send`."""
    number: int | None
    """Its place among the group's collectives, which is the same on every member. None for a send or a receive."""
    peer: int | None
    """For a send or a receive: the other end's place in the group."""
    inputs: str
    """The sizes and types of its tensors."""
    is_finished: bool
    on_host: bool
    """Its backend works on the host, as gloo does."""
    local_id: int | None
    """The process's own number for the group."""
    frames: tuple[Frame, ...] = ()
    """Where it was called, innermost first, if the dump has that and the call is unfinished."""


@dataclass
class Dump:
    calls: list[Call] = field(default_factory=list)
    """The oldest comes first. Some dumps have only the unfinished ones."""
    members: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The global ranks of each group, by its name."""
    last_finished: dict[int, int] = field(default_factory=dict)
    """The number of the last collective that has finished in each group, by `Call.local_id`."""

    @property
    def was_recording(self) -> bool:
        return bool(self.calls or self.last_finished)
