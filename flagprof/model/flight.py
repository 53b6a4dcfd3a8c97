"""What torch's Flight Recorder knows of one rank's latest collectives, cut down to what tells for whom it waits."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from flagprof.model.pulse import Frame

Members = range | tuple[int, ...]
"""The global ranks of a group, in the group's order."""


def as_members(ranks: tuple[int, ...]) -> Members:
    """A range where they are evenly spaced, as in most groups. That takes no more room for thousands of ranks."""
    if len(ranks) > 1 and ranks[0] < ranks[1]:
        spaced = range(ranks[0], ranks[-1] + 1, ranks[1] - ranks[0])
        if len(spaced) == len(ranks) and tuple(spaced) == ranks:
            return spaced
    return ranks


class Call(NamedTuple):
    """One that is unfinished."""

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
    on_host: bool
    """Its backend works on the host, as gloo does."""
    local_id: int | None
    """The process's own number for the group."""
    frames: tuple[Frame, ...] = ()
    """Where it was called, innermost first, if the dump has that."""


class Numbers(NamedTuple):
    """Those of a rank's collectives in one group."""

    last: int
    unfinished: list[range]
    """In rising order."""

    def has_finished(self, number: int) -> bool:
        return number <= self.last and not any(number in run for run in self.unfinished)

    @property
    def finished_up_to(self) -> int:
        return self.unfinished[0].start - 1 if self.unfinished else self.last


class History(NamedTuple):
    """A rank's calls, up to and with the oldest unfinished one."""

    calls: int
    repeat: int
    """How many of the last ones have come before in just that order, by group and operation."""
    repeat_with_inputs: int
    """The same, with the sizes and types of their tensors too."""


@dataclass
class Dump:
    unfinished: list[Call] = field(default_factory=list)
    """The oldest comes first. Of each operation in each group, there is only the oldest."""
    history: History | None = None
    """None where no call is unfinished."""
    numbers: dict[tuple[str, bool], Numbers] = field(default_factory=dict)
    """By the group's name, and whether its backend works on the host."""
    used_groups: set[str] = field(default_factory=set)
    """The names of those in which it has any call."""
    has_finished_collectives: bool = False
    """Some dumps have only the unfinished calls."""
    members: dict[str, Members] = field(default_factory=dict)
    """By the group's name."""
    last_finished: dict[int, int] = field(default_factory=dict)
    """The number of the last collective that has finished in each group, by `Call.local_id`."""

    @property
    def was_recording(self) -> bool:
        return bool(self.used_groups or self.last_finished)
