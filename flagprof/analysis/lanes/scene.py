"""The records of a timeline. A lane's times count from the start of its own step's wall time."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from flagprof.enums import StrEnum
from flagprof.model.summary import Rank


class State(StrEnum):
    """What a rank spends a stretch of time on."""

    WORK = "work"
    TRANSFER = "transfer"
    WAITING = "waiting"
    BUBBLE = "bubble"
    """Waiting for another stage."""
    COMMUNICATION = "communication"
    """Waiting or transfer, where a member's times are not known."""
    IDLE = "idle"
    BETWEEN = "between"
    """Before the step, since the one before it ended."""


class Part(NamedTuple):
    """What has one colour."""

    state: State
    name: str = ""
    """The category of work, or the cause of idling where it is known."""


class Label(NamedTuple):
    part: Part
    note: str = ""
    """What is known of this one stretch, such as whom it waits for."""


class Span(NamedTuple):
    start_ns: int
    end_ns: int


Block = list[tuple[Label, int]]
"""A stretch of time, with the time of each thing in it. Where there are several, their order is not kept."""


class Pass(NamedTuple):
    """A forward pass, a backward pass or the optimizer, from its first kernel to its last."""

    span: Span
    phase: str
    position: int
    """Among the step's passes of that phase, from 0."""
    microbatch: int | None = None
    chunk: int | None = None


class Event(NamedTuple):
    span: Span
    name: str
    category: str


class Row(NamedTuple):
    """The kernels of one stream, or with no GPU the operators at one depth."""

    title: str
    events: list[Event]


@dataclass
class Detail:
    rows: list[Row]
    left_out: int
    """How many events are in no row, to keep the page small."""


@dataclass
class Lane:
    rank: int
    start_ns: int
    """When its step starts, after the first rank's."""
    wall_ns: int
    before: tuple[Label, int] | None
    """The gap since the step before."""
    blocks: list[Block]
    """They follow each other, and add up to `wall_ns`."""
    is_whole: bool
    """False where records may be missing, so that work can look like idling."""
    passes: list[Pass] = field(default_factory=list)
    critical: list[Span] = field(default_factory=list)
    detail: Detail | None = None


@dataclass
class Scene:
    step: int
    lanes: list[Lane]


@dataclass
class Place:
    """Where a finding is seen best."""

    step: int
    rank: int | None = None
    spans: dict[int, list[Span]] = field(default_factory=dict)
    """By rank: the time that its fix would shorten."""
    state: State | None = None
    """Stands for the spans where those are all of one state."""


@dataclass
class Scenes:
    """The steps of one run that are drawn."""

    ranks: dict[int, Rank]
    """Those that have lanes, the most telling first."""
    stages: dict[int, int]
    scenes: list[Scene]
    typical: int
    slowest: int
    has_steps: bool
    has_room_for_all: bool
    """Whether every rank of the job that can be drawn has a lane."""
    places: list[Place | None]
    """For each finding."""
    notes: list[str]
