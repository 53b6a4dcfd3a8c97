"""What every command works from: one small summary for each rank."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeVar

from flagprof.enums import StrEnum
from flagprof.errors import FlagprofError
from flagprof.model.categories import Rules, categorise
from flagprof.model.charges import Charges, summed
from flagprof.model.events import Content
from flagprof.model.groups import Kind, Place
from flagprof.model.pickling import pickled_as_arguments
from flagprof.model.step import Copies, Step, Usage, add_copies
from flagprof.model.timeline import Timeline
from flagprof.model.verdicts import Caveat, CheckResult, Completeness, Level
from flagprof.model.watched import MixedSteps, TimedSteps

if TYPE_CHECKING:
    from flagprof.model.manifest import Manifest

NO_OPERATOR = "(no operator)"
"""Stands for the operator of a kernel that was launched outside of any."""
STEPS_FROM_TRACE = "trace"
"""The `step_source` of steps that were found by the names of a trace's ranges."""


_Item = TypeVar("_Item")


class Detail(Enum):
    """How much of its steps' summaries a question needs. The rest is not kept, so that all ranks fit in memory."""

    TIMES = auto()
    """Their counts, times and breakdown. Of the exchanges, only those that may tell the rank's stage."""
    WORK = auto()
    """Their counts, times and parts, their kernels by name, and all exchanges. No phases or causes of idling."""
    EVERYTHING = auto()
    """With their copies, modules and ranges, and the way back to the events."""


class Unit(StrEnum):
    """What a rank's `Usage` lists."""

    KERNELS = "kernels"
    OPERATORS = "operators"
    """With their self time. They stand in for kernels where there is no GPU."""


@dataclass(frozen=True)
class Source:
    """Where a rank was read from."""

    path: str
    """Its trace file, or its folder in a run directory."""
    process: int | None = None
    """Its process, where one file holds several ranks."""
    device: int | None = None
    """Its device, by the file's number for it, where its process ran kernels on several."""

    @property
    def place(self) -> str:
        """Which of a file's several it is, as in `process 12, device 1`. Empty where the file has only one."""
        numbers = {"process": self.process, "device": self.device}
        return ", ".join(f"{noun} {number}" for noun, number in numbers.items() if number is not None)

    def __str__(self) -> str:
        return f"{self.path} ({self.place})" if self.place else self.path


class EventSource(Protocol):
    """The way back from a summary to the events that it was made from."""

    def timelines(self, rank: Rank) -> Iterator[Timeline]: ...


@dataclass(frozen=True)
class SummaryOptions:
    """How a trace is summarised."""

    step_pattern: str | None = None
    categories: Rules = ()
    """The user's own, which come before the built-in ones."""
    operators: bool = True
    """Whether to fill in `Rank.launched` and the charges to modules and ranges, which takes time."""


@pickled_as_arguments
@dataclass(slots=True)
class Launched:
    """One kernel as launched by one operator with one set of shapes, all three as indexes into `Rank.names`."""

    operator: int
    shapes: int
    kernel: int
    steps: dict[int, tuple[int, int]] = field(default_factory=dict)
    """Calls and time by step number, and by -1 for what was launched in no step."""


@dataclass
class Stall:
    """A watched rank has finished no step for its time-out."""

    step: int
    duration_ns: int
    """At least this long, if it has not resumed."""
    activity: str | None
    resumed: bool


@dataclass
class Rank:
    """The summary of one attempt of one rank. Its counts are None where it has no trace that could be read."""

    source: Source
    format: str | None = None
    rank: int | None = None
    attempt: int = 0
    world_size: int | None = None
    host: str | None = None
    device: str | None = None
    step_source: str | None = None
    step_marker: str | None = None
    """In other people's traces: the name of the ranges that are steps, as in `ProfilerStep#N`."""
    unit: Unit = Unit.KERNELS
    kernels: int | None = None
    kernel_ns: int | None = None
    unassigned_kernels: int | None = None
    summary_only: bool = False
    """Read from totals with no timestamps, which no pattern can cut into steps."""
    inclusive_ns: dict[str, int] = field(default_factory=dict)
    """Read from a call tree: by name, each function's time with that of its callees."""
    elapsed_ns: int | None = None
    """Read from a call tree of wall time: how long its longest thread ran."""
    steps: Sequence[Step] = field(default_factory=list)
    """A watched rank may have millions. `captured_steps` and `watched_steps` are quick for any number."""
    names: list[str] = field(default_factory=list)
    """A name may be listed several times: for each capture, and for each category that operators give its kernel."""
    operator_categories: dict[int, str] = field(default_factory=dict)
    """For some indexes into `names`, the category that the launching operator gives the kernel."""
    unassigned: Usage = field(default_factory=Usage)
    launched: Sequence[Launched] = field(default_factory=list)
    checks: list[str] = field(default_factory=list)
    caveats: list[Caveat] = field(default_factory=list)
    """Those about the rank as a whole, and about what lies outside its steps."""
    warnings: list[str] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    manifest: Manifest | None = None
    """None for other people's traces, and in a baseline."""
    unassigned_copies: Copies | None = None
    check_results: dict[str, CheckResult] = field(default_factory=dict)
    """The result of each of `checks`. Old baselines and exports lack them."""
    settings: dict[str, bool] = field(default_factory=dict)
    """Those settings of our own capture that change a step's time."""
    contents: frozenset[Content] | None = None
    """The kinds of record that its traces hold. None where no trace was read, as in a baseline."""
    place: Place = field(default_factory=Place)
    whole: Step | None = None
    """In a trace with no steps: all of it as one step, which has its breakdown and its communication, but no counts."""
    unassigned_modules: Charges | None = None
    unassigned_ranges: Charges | None = None
    stalls: list[Stall] = field(default_factory=list)
    is_stalled: bool | None = None
    """Whether it is stalled, or was as it ended. None unless it has a pulse."""
    events: EventSource | None = field(default=None, compare=False, repr=False)

    def timelines(self) -> Iterator[Timeline]:
        """Its events with its steps, read when asked for: one timeline for each capture that has counted steps."""
        if self.events is None:
            raise FlagprofError(f"The events of {self.label} are not kept. Give the run that it was made from.")
        return self.events.timelines(self)

    @property
    def pipeline_stage(self) -> int | None:
        return self.place.coordinates.get(Kind.PIPELINE)

    def category(self, name: int, rules: Rules = ()) -> str:
        """That of the kernel or operator with this index into `names`."""
        return categorise(self.names[name], rules, self.operator_categories.get(name))

    def note_check(self, check: str, result: CheckResult) -> None:
        if check not in self.checks:
            self.checks.append(check)
        earlier = self.check_results.setdefault(check, result)
        if earlier is not result:
            self.check_results[check] = CheckResult.worst(earlier, result)

    def result_of(self, check: str) -> CheckResult:
        if check in self.check_results:
            return self.check_results[check]
        return CheckResult.PASSED if self.completeness is Completeness.COMPLETE else CheckResult.UNDECIDED

    @property
    def all_caveats(self) -> list[Caveat]:
        of_steps = [caveat for step in self._steps_as_objects for caveat in step.caveats]
        return list(dict.fromkeys(self.caveats + of_steps))

    @property
    def completeness(self) -> Completeness:
        return Completeness.of(self.all_caveats)

    @property
    def counted_steps(self) -> list[Step]:
        return [step for step in self._steps_as_objects if step.kernels is not None]

    @property
    def captured_steps(self) -> list[Step]:
        """Those that have counts, or were meant to."""
        return [step for step in self._steps_as_objects if not step.only_watched]

    @property
    def watched_steps(self) -> TimedSteps | None:
        """Those that were only timed, if there are any."""
        if isinstance(self.steps, MixedSteps):
            return self.steps.watched
        watched = [step for step in self.steps if step.only_watched]
        return TimedSteps.of_steps(watched) if watched else None

    @property
    def _steps_as_objects(self) -> Sequence[Step]:
        return self.steps.captured if isinstance(self.steps, MixedSteps) else self.steps

    @property
    def label(self) -> str:
        name = str(self.source) if self.rank is None else f"rank {self.rank}"
        if self.rank is not None and self.source.device is not None:
            name += f" (device {self.source.device})"
        return f"{name} (attempt {self.attempt})" if self.attempt else name

    def add_steps(self, steps: Iterable[Step]) -> None:
        self.steps = _extended(self.steps, steps)

    def absorb(self, part: Rank) -> None:
        """Add the summary of one of this rank's captures."""
        if shift := len(self.names):  # The part's names go after ours, so its indexes move.
            for usage in (part.unassigned, *(step.usage for step in part.steps)):
                usage.name = [index + shift for index in usage.name]
            for each in part.launched:
                each.operator += shift
                each.shapes += shift
                each.kernel += shift
        self.launched = _extended(self.launched, part.launched)
        self.operator_categories |= {index + shift: each for index, each in part.operator_categories.items()}
        self.names += part.names
        self.add_steps(part.steps)
        self.unassigned.name += part.unassigned.name
        self.unassigned.calls += part.unassigned.calls
        self.unassigned.time_ns += part.unassigned.time_ns
        self.kernels = (self.kernels or 0) + (part.kernels or 0)
        self.kernel_ns = (self.kernel_ns or 0) + (part.kernel_ns or 0)
        self.unassigned_kernels = (self.unassigned_kernels or 0) + (part.unassigned_kernels or 0)
        self.format = part.format
        self.place = self.place.filled_from(part.place)
        self.unit = part.unit
        self.device = part.device or self.device
        if part.contents is not None:
            self.contents = part.contents.union(self.contents or ())
        if part.unassigned_copies is not None:
            self.unassigned_copies = add_copies(self.unassigned_copies or {}, part.unassigned_copies)
        self.unassigned_modules = summed([self.unassigned_modules, part.unassigned_modules])
        self.unassigned_ranges = summed([self.unassigned_ranges, part.unassigned_ranges])
        for check in part.checks:
            self.note_check(check, part.result_of(check))
        self.caveats += part.caveats
        self.warnings += part.warnings
        self.versions |= part.versions


def _extended(items: Sequence[_Item], more: Iterable[_Item]) -> list[_Item]:
    """A list grows in place, since a rank may have thousands of captures."""
    extended = items if isinstance(items, list) else list(items)
    extended.extend(more)
    return extended


@dataclass
class Run:
    """The ranks that were found under one path."""

    path: str
    ranks: list[Rank]
    run_id: str | None = None
    other_runs: list[str] = field(default_factory=list)
    missing_ranks: list[int] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    """One message for each file that could not be read."""
    ignored: list[str] = field(default_factory=list)
    """One message for each profiler's file that is no rank's trace, and so is not missed."""
    step_pattern: str | None = None
    """The pattern that cut the steps, if the user gave one."""
    files: list[Path] = field(default_factory=list)
    """Every file of other people's recordings that was found under the path, read or not."""
    is_baseline: bool = False
    unread_ranks: set[int] = field(default_factory=set)
    """Those of a run directory that were not read, because others were chosen."""

    @property
    def absences(self) -> list[Caveat]:
        """The caveat of a run that lacks ranks, or none."""
        if self.unreadable or self.missing_ranks:
            return [Caveat(Level.LOSSY, "ranks are missing or unreadable")]
        return []

    @property
    def completeness(self) -> Completeness:
        return Completeness.of([caveat for rank in self.ranks for caveat in rank.all_caveats] + self.absences)

    @property
    def check_results(self) -> dict[str, CheckResult]:
        """Each check that was made, with its worst result on any rank."""
        results: dict[str, set[CheckResult]] = {}
        for rank in self.ranks:
            for check in rank.checks:
                results.setdefault(check, set()).add(rank.result_of(check))
        return {check: CheckResult.worst(*each) for check, each in results.items()}

    @property
    def has_watched_steps(self) -> bool:
        """Whether any step was only timed. Such times are worth showing, even with no counts."""
        return any(rank.watched_steps for rank in self.ranks)

    @property
    def has_data(self) -> bool:
        return any(rank.kernels is not None for rank in self.ranks)
