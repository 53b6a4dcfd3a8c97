"""Where the time of a job goes, and of each of its stages."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from flagprof.enums import StrEnum
from flagprof.model.categories import Rules
from flagprof.model.step import Step
from flagprof.model.summary import Rank, Unit


class Basis(StrEnum):
    """What a breakdown divides."""

    STEP = "step"
    """The wall time of a step."""
    RECORDING = "recording"
    """The time from the first event to the last, of a trace that marks no steps."""
    KERNEL_TIME = "kernel_time"
    """The sum of the kernels' durations, where only totals are known. Overlap and idling do not show."""


@dataclass
class Part:
    part: str
    time_ns: float
    share: float


@dataclass
class PhaseShare:
    phase: str
    host_ns: float
    kernels: float
    kernel_ns: float


@dataclass
class Coverage:
    """How much of a step its phases account for, from 0 to 1. None where there is nothing to take a share of."""

    host: float | None
    kernels: float | None
    """Of the kernel time."""

    @classmethod
    def of(cls, steps: Sequence[Step]) -> Coverage | None:
        """None where no phase is marked."""
        phases = [phase for step in steps for phase in step.phases.values()]
        if not phases:
            return None
        host_ns = sum(step.host_ns for step in steps)
        kernel_ns = sum(step.kernel_ns or 0 for step in steps)
        return cls(
            host=sum(phase.host_ns for phase in phases) / host_ns if host_ns else None,
            kernels=sum(phase.kernel_ns for phase in phases) / kernel_ns if kernel_ns else None,
        )


@dataclass
class Breakdown:
    """Means for a step and a rank, in which every rank weighs the same. Its fields are the command's JSON."""

    stage: int | None
    """None for the job as a whole."""
    ranks: list[int | None]
    basis: Basis
    time_ns: float
    parts: list[Part]
    """The largest first. They add up to `time_ns`."""
    phases: list[PhaseShare]
    phase_coverage: Coverage | None
    idle: list[Part] | None = None
    """The part `idle` by cause, which add up to it. None where the host's launches were not recorded."""


@dataclass
class JobBreakdown:
    job: Breakdown
    stages: list[Breakdown]
    """Empty where the job is not known to have a pipeline."""


def of_job(ranks: Sequence[Rank], stages: Mapping[int, int], rules: Rules) -> JobBreakdown | None:
    """`stages` has each rank's stage. None where no rank has anything to divide."""
    job = of_ranks(ranks, rules)
    if job is None:
        return None
    by_stage: defaultdict[int, list[Rank]] = defaultdict(list)
    for rank in _comparable(ranks):
        if rank.rank is not None and rank.rank in stages:
            by_stage[stages[rank.rank]].append(rank)
    found = [of_ranks(members, rules, stage) for stage, members in sorted(by_stage.items())]
    return JobBreakdown(job, [each for each in found if each])


def of_ranks(ranks: Sequence[Rank], rules: Rules, stage: int | None = None) -> Breakdown | None:
    ranks = _comparable(ranks)
    basis = _basis_of(ranks[0]) if ranks else None
    if basis is None:
        return None
    times_ns: defaultdict[str, float] = defaultdict(float)
    for rank in ranks:
        for name, time_ns in _parts_of(rank, rules).items():
            times_ns[name] += time_ns / len(ranks)
    total_ns = sum(times_ns.values())
    return Breakdown(
        stage=stage,
        ranks=[rank.rank for rank in ranks],
        basis=basis,
        time_ns=total_ns,
        parts=_largest_first(times_ns, total_ns),
        phases=_phases_of(ranks),
        phase_coverage=Coverage.of([step for rank in ranks for step in divided_steps(rank)]),
        idle=_idle_of(ranks, total_ns),
    )


def divided_steps(rank: Rank) -> list[Step]:
    """The steps that have parts. The whole recording stands in for them where none is marked."""
    if rank.whole and rank.whole.parts:
        return [rank.whole]
    return [step for step in rank.counted_steps if step.parts]


def _basis_of(rank: Rank) -> Basis | None:
    if divided_steps(rank):
        return Basis.STEP if rank.steps else Basis.RECORDING
    if not rank.steps and rank.unit is Unit.KERNELS and rank.kernel_ns:
        return Basis.KERNEL_TIME
    return None


def _comparable(ranks: Sequence[Rank]) -> list[Rank]:
    """Those that have the best basis that any has, and of them those with a GPU if any has one."""
    for basis in Basis:
        if chosen := [rank for rank in ranks if _basis_of(rank) is basis]:
            return [rank for rank in chosen if rank.unit is Unit.KERNELS] or chosen
    return []


def _parts_of(rank: Rank, rules: Rules) -> dict[str, float]:
    steps = divided_steps(rank)
    sums_ns: Counter[str] = Counter()
    for step in steps:
        sums_ns.update(step.parts)
    if not steps:
        for name, _, time_ns in rank.unassigned.rows():
            sums_ns[rank.category(name, rules)] += time_ns
    return {name: time_ns / max(len(steps), 1) for name, time_ns in sums_ns.items()}


def _largest_first(times_ns: Mapping[str, float], total_ns: float) -> list[Part]:
    parts = [Part(name, time_ns, time_ns / total_ns) for name, time_ns in times_ns.items() if time_ns > 0]
    return sorted(parts, key=lambda part: (-part.time_ns, part.part))


def _idle_of(ranks: Sequence[Rank], total_ns: float) -> list[Part] | None:
    times_ns: defaultdict[str, float] = defaultdict(float)
    for rank in ranks:
        steps = divided_steps(rank)
        if not steps or any(step.idle is None for step in steps):
            return None
        for step in steps:
            for cause, time_ns in (step.idle or {}).items():
                times_ns[cause] += time_ns / len(steps) / len(ranks)
    return _largest_first(times_ns, total_ns)


def _phases_of(ranks: Sequence[Rank]) -> list[PhaseShare]:
    means: dict[str, PhaseShare] = {}
    for rank in ranks:
        steps = divided_steps(rank)
        divisor = len(ranks) * len(steps)
        for step in steps:
            for name, phase in step.phases.items():
                mean = means.setdefault(name, PhaseShare(name, 0, 0, 0))
                mean.host_ns += phase.host_ns / divisor
                mean.kernels += phase.kernels / divisor
                mean.kernel_ns += phase.kernel_ns / divisor
    return list(means.values())
