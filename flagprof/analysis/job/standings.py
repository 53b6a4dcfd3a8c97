"""The answer of `flagprof ranks`. The fields of these records, in this order, are the command's JSON."""

from __future__ import annotations

from dataclasses import dataclass, field

from flagprof.enums import StrEnum


class Cause(StrEnum):
    """Why a rank is late."""

    COMPUTE = "compute"
    """Its kernels take longer than its peers' do."""
    INPUT = "input"
    """It waits longer for its data."""
    HOST = "host"
    """Something else on the host holds it up."""
    UNKNOWN = "unknown"
    """Watching alone does not tell whether the GPU or the host is slow."""


class Evidence(StrEnum):
    """What shows that ranks have more work than their peers."""

    TOKENS = "tokens"
    """Their experts get more tokens."""
    ACTIVATIONS = "activations"
    """The activations that they send are larger."""
    KERNELS = "kernels"
    """They launch more kernels."""
    SHAPES = "shapes"
    """Their operators have other shapes, and are no slower where the shapes are the same."""
    ATTENTION = "attention"
    """Only their attention takes longer."""
    MOVES = "moves"
    """In each step other ranks compute longest."""


@dataclass
class Standing:
    """One rank against its peers. Times are means for a step, and None where they were not recorded."""

    rank: int
    """Or the process or the device, as `Comparison.noun` says. The JSON has a field for each."""
    host: str | None
    group: str
    """The numbers of its peers and its own, as in `0-3,8`."""
    steps: int
    late_steps: int
    late_ns: float
    """How much less it waits than its peers do."""
    wall_ns: float
    wait_ns: float | None = None
    """The time in which it waited for other ranks."""
    transfer_ns: float | None = None
    """The rest of its time in collectives."""
    compute_ns: float | None = None
    input_ns: float | None = None
    cause: Cause | None = None
    """None unless the rank is a straggler."""
    stage: int | None = None
    blame_share: float | None = None
    """The share of all ranks' waiting that leads back to it."""
    is_bound: bool = False
    """Its collectives lack a member, so the waiting is at least, and the transfer at most, as given."""
    part: str | None = None
    """The part of its watched steps in which it is late. This and the next three come from watching alone."""
    since_step: int | None = None
    until_step: int | None = None
    """The last step in which it was late. None if it still is."""
    among: str | None = None
    """The ranks that wait for each other in that part, of which one or more is slow. None if it is this one."""


@dataclass
class Stage:
    """One stage of a pipeline. Times are for a step."""

    stage: int
    ranks: list[int]
    compute_ns: float
    """The median of its ranks, which a straggler among them hardly moves."""
    wall_ns: float
    kernels: float
    bubble_ns: float | None = None
    """The time in which it waited for other stages, as a mean of its ranks."""
    bubble_share: float | None = None
    bubble_is_bound: bool = False
    """A neighbour was not recorded, so transfers count too and the bubble may be smaller."""
    late_ns: float | None = None
    """Set for a stage that steadily waits less than the others do: by how much."""


@dataclass
class UnevenWork:
    """Ranks that compute longer than their replicas because they have more to do."""

    ranks: list[int]
    late_ns: float
    evidence: Evidence


@dataclass
class Pauses:
    """Pauses on the host that move from rank to rank."""

    ranks: list[int]
    steps: int
    paused_steps: int
    pause_ns: float
    """The mean length of one."""
    in_input: bool
    """Whether they are spent loading data."""


@dataclass
class UnrecordedSource:
    """Waiting that leads to ranks which were not recorded."""

    ranks: list[int]
    """One or more of these is late, or the link to them is slow."""
    seen_from: list[int]
    """The recorded ranks that wait for them."""
    wait_ns: float


@dataclass(frozen=True)
class Pipeline:
    microbatches: int
    chunks: int
    ideal_bubble_share: float
    """The bubble's share of the step, with equal stages and instant transfers."""


@dataclass
class Comparison:
    stragglers: list[Standing] = field(default_factory=list)
    ranks: list[Standing] = field(default_factory=list)
    conclusive: bool = False
    """Whether some ranks could be compared over two steps or more."""
    unseen_ranks: int = 0
    """How many of the job's ranks have no trace here. A wait for one of them looks like transfer."""
    uncompared_ranks: list[int] = field(default_factory=list)
    """The ranks with a trace but no peer, or no usable step. A wait for them looks like transfer too."""
    remarks: list[str] = field(default_factory=list)
    """Long waits that make no rank a straggler."""
    warnings: list[str] = field(default_factory=list)
    watched: list[Standing] = field(default_factory=list)
    """The ranks' standings over the steps that were only watched."""
    layout: dict[str, int | None] | None = None
    slow_stage: int | None = None
    """The stage that has more work than the others."""
    stages: list[Stage] = field(default_factory=list)
    pipeline: Pipeline | None = None
    uneven_work: list[UnevenWork] = field(default_factory=list)
    pauses: Pauses | None = None
    unrecorded_source: UnrecordedSource | None = None
    left_out_ranks: list[int] = field(default_factory=list)
    """Ranks of another job, or of another window."""
    has_mismatches: bool = False
    """Whether some collectives did not match up, and were left out."""
    unseen_parts: list[str] = field(default_factory=list)
    """Where all steps were only watched: the parts in which some rank could not be compared with a peer."""
    noun: str = "rank"
    """What the numbers are: `process` or `device` for the parts of one file that gives no rank."""

    @property
    def names_a_cause(self) -> bool:
        has_slow_stage = self.slow_stage is not None
        return bool(self.stragglers or has_slow_stage or self.uneven_work or self.pauses or self.unrecorded_source)

    def add(self, standing: Standing) -> None:
        self.ranks.append(standing)
        if standing.cause is not None:
            self.stragglers.append(standing)
