"""What a rank says about itself and its captures. The trainer uses this, so it needs only the standard library."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from flagprof.config.plan import Plan
from flagprof.enums import StrEnum
from flagprof.masking import mask_command, mask_text


class CaptureState(StrEnum):
    RECORDING = "recording"
    """The profiler has been started, and not stopped."""
    FINISHING = "finishing"
    """It has been stopped, and an external profiler has yet to write the trace."""
    SAVED = "saved"
    LOST = "lost"
    ELSEWHERE = "elsewhere"
    """The trace is in the report of an nsys that the user put around the whole job."""
    COUNTERS = "counters"
    """The profiler collects hardware counters, and writes no trace."""
    UNKNOWN = "unknown"
    """A state from a newer release."""


class Outcome(StrEnum):
    """How the run ended for one rank."""

    RUNNING = "running"
    """It has not ended, or it was killed before it could say how."""
    CAPTURED = "captured"
    PARTIAL = "partial"
    """Only some steps of the window were captured."""
    FAILED = "failed"
    """The profiler failed."""
    WINDOW_PASSED = "window_passed"
    """Training resumed after the window's end."""
    WINDOW_NOT_REACHED = "window_not_reached"
    NO_STEPS = "no_steps"
    WATCHED = "watched"
    """No window was planned."""
    UNKNOWN = "unknown"
    """An outcome from a newer release."""


@dataclass
class Capture:
    """One session of the profiler."""

    name: str
    """What its files' names begin with."""
    state: CaptureState = CaptureState.RECORDING
    failed: bool = False
    """A call to start or stop the profiler failed, so the trace may hold only a part."""
    steps_from_ring: int = 0
    """How many of its steps had already run when it was opened."""
    gpu: bool = False
    """Whether the trainer was using a GPU, so that a trace without one has lost everything."""
    start_stall_ns: int | None = None
    stop_stall_ns: int | None = None
    stopped_early: bool = False
    """The tracer stopped by itself, because its buffers were full."""
    notes: dict[str, Any] = field(default_factory=dict)
    """The backend's own facts, such as whether CUPTI was released."""


@dataclass
class ToolRun:
    """The run of an external profiler around this rank."""

    binary: str
    output: str
    """The folder that it writes to. A relative one is inside the rank's folder."""
    command: list[str] = field(default_factory=list)
    is_outer: bool = False
    """Another launcher started it, so no process of flagprof's sees it end."""
    leaving_file: str | None = None
    """The trainer creates this file as it begins to exit, and then gets no more signals."""
    exit_status: int | None = None
    trainer_status: int | None = None
    notes: dict[str, Any] = field(default_factory=dict)
    """What the profiler's launcher tells its backend in the trainer."""


class StepTimes(NamedTuple):
    """The median step on the host before, during and after the window."""

    before_ns: int | None = None
    during_ns: int | None = None
    after_ns: int | None = None


class Partners(NamedTuple):
    """For whom a watched rank waits."""

    groups: dict[str, list[str]]
    """For each part of a step that has any, the members of the groups that it waits for, each as in `0-3,8`."""
    started: dict[str, list[str]]
    """The same for the groups in which it only starts calls there, to wait for them later."""
    sends: bool
    """Whether it sends or receives, as the stages of a pipeline do."""


@dataclass
class Manifest:
    run_id: str
    rank: int
    attempt: int
    world_size: int
    ranks_per_node: int
    host: str
    pid: int
    started_ns: int
    plan: Plan
    command: list[str]
    """The trainer's script and its arguments."""
    versions: dict[str, str]
    tool: ToolRun | None = None
    coordinates: dict[str, int] = field(default_factory=dict)
    """The rank on each parallel axis, where Megatron knows it."""
    layout: dict[str, int] = field(default_factory=dict)
    """The size of each of those axes, and as `chunks` the virtual stages of a rank. Empty where it is unknown."""
    rendezvous: str | None = None
    """Set where each node names the run on its own. Nodes of one launch share it."""
    step_source: str | None = None
    """The adapter that marked the steps."""
    first_step: int | None = None
    last_step: int | None = None
    slow_steps: list[int] = field(default_factory=list)
    """The steps that set off a capture."""
    steps_split: bool = False
    """The loop marked one step several times, as for each microbatch."""
    outcome: Outcome = Outcome.RUNNING
    problems: list[str] = field(default_factory=list)
    """Every warning that the rank has logged."""
    captures: list[Capture] = field(default_factory=list)
    step_times: StepTimes | None = None
    attached: bool = True
    """False from the wrapper's start, or the trainer's exec, until the callback is inside the trainer's process."""
    unwritten_records: int = 0
    """How many records never reached `steps.jsonl`."""
    flops_per_step: float | None = None
    """The whole job's model FLOPs in one captured step, by the trainer's own count. None where that is not known."""
    partners: Partners | None = None

    @property
    def longest_stop_stall_ns(self) -> int | None:
        return max((capture.stop_stall_ns for capture in self.captures if capture.stop_stall_ns), default=None)

    def masked(self) -> Manifest:
        """Without the secrets that earlier releases let through."""
        tool = self.tool
        if tool:
            tool = replace(tool, command=mask_command(tool.command))
        return replace(
            self,
            command=_masked_command(tuple(self.command)),
            plan=self.plan.masked(),
            tool=tool,
            problems=[mask_text(problem) for problem in self.problems],
        )


@functools.lru_cache(maxsize=16)
def _masked_command(command: tuple[str, ...]) -> list[str]:
    """All ranks of a job have the same one, often of hundreds of words."""
    return mask_command(command)
