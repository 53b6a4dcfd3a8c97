"""What a rank's summary says of one step."""

from __future__ import annotations

from collections.abc import Iterator, MutableSequence
from dataclasses import dataclass, field

from flagprof.model.categories import computing_ns
from flagprof.model.charges import Charges
from flagprof.model.exchanges import Exchanges, Schedule, Traffic
from flagprof.model.pickling import pickled_as_arguments
from flagprof.model.records import DeviceRecord, StepRecord
from flagprof.model.verdicts import Caveat, Completeness


@pickled_as_arguments
@dataclass(slots=True)
class Usage:
    """Calls and time for each name, as parallel lists. `name` indexes `Rank.names`."""

    name: list[int] = field(default_factory=list)
    calls: list[int] = field(default_factory=list)
    time_ns: MutableSequence[int] = field(default_factory=list)

    def add(self, name: int, calls: int, time_ns: int) -> None:
        self.name.append(name)
        self.calls.append(calls)
        self.time_ns.append(time_ns)

    def rows(self) -> Iterator[tuple[int, int, int]]:
        """Each name with its calls and its time."""
        return zip(self.name, self.calls, self.time_ns, strict=True)


Copies = dict[str, tuple[int, int]]
"""Calls and time for each kind of copy or fill. Where it stands as None, copies were not recorded."""


def add_copies(first: Copies, second: Copies) -> Copies:
    result = dict(first)
    for name, (calls, time_ns) in second.items():
        calls_before, time_before_ns = result.get(name, (0, 0))
        result[name] = calls_before + calls, time_before_ns + time_ns
    return result


@pickled_as_arguments
@dataclass(slots=True)
class Gap:
    """A time in which the GPU had nothing to do."""

    offset_ns: int
    """From the start of the step's wall time."""
    duration_ns: int
    host: str | None
    """What the host was doing, where the trace shows it."""


@pickled_as_arguments
@dataclass(slots=True)
class Phase:
    """A part of a step, such as the forward pass, with the kernels that it launched."""

    host_ns: int
    kernels: int
    kernel_ns: int


@pickled_as_arguments
@dataclass(slots=True)
class Step:
    """The counts are None for a step that was not captured, or whose trace was lost."""

    step: int
    host_ns: int
    wall_ns: int | None = None
    kernels: int | None = None
    kernel_ns: int | None = None
    operators: int | None = None
    launches: int | None = None
    untimed_kernels: int | None = None
    caveats: list[Caveat] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    parts: dict[str, int] = field(default_factory=dict)
    """The time of each category of kernel, of communication, copies and idling. They add up to `wall_ns`."""
    phases: dict[str, Phase] = field(default_factory=dict)
    gaps: list[Gap] = field(default_factory=list)
    collective_ns: int | None = None
    """The time in which a collective was under way, hidden or not."""
    input_ns: int | None = None
    """The time spent loading data since the step before ended."""
    before_ns: int | None = None
    """The time on the host since the step before ended, where that step was recorded too."""
    stall_ns: int | None = None
    """The time that the profiler took to start just before it, in a run directory."""
    between_ns: int | None = None
    """The time since the wall time of the step before ended, where that step was captured too."""
    computing_ns: int | None = None
    """The time in `parts` that is computation. Set only under a user's categories, whose names do not tell."""
    copies: Copies | None = None
    exchanges: Exchanges | None = None
    """Its communication in the order of the calls. None in a baseline, which keeps only `traffic`."""
    traffic: dict[str, Traffic] | None = None
    """By kind of group."""
    blocked_ns: int | None = None
    """The time in which communication held it up."""
    schedule: Schedule | None = None
    modules: Charges | None = None
    ranges: Charges | None = None
    """By the innermost of the user's ranges. None in a baseline."""
    idle: dict[str, int] | None = None
    """The time of the part `idle` by cause. It adds up to that part. None where the host was not recorded."""
    gap_parts: dict[str, int] | None = None
    """The parts of `before_ns` that have a name, such as a checkpoint."""
    record: StepRecord | None = None
    """What the rank wrote of it, in a run directory."""
    device: DeviceRecord | None = None

    @property
    def gap_ns(self) -> int | None:
        """The time since the step before: from the trace if both were captured, and else from the host."""
        return self.before_ns if self.between_ns is None else self.between_ns

    @property
    def compute_ns(self) -> int:
        """The time of the parts that are computation."""
        return computing_ns(self.parts) if self.computing_ns is None else self.computing_ns

    @property
    def only_watched(self) -> bool:
        """Whether it was timed, and never meant to be captured."""
        return self.kernels is None and not self.caveats

    @property
    def completeness(self) -> Completeness:
        return Completeness.UNKNOWN if self.only_watched else Completeness.of(self.caveats)
