"""One step of a stored summary. What `summary.py` says of adding fields holds here too."""

from __future__ import annotations

from typing import Annotated

import msgspec
from msgspec import UNSET, Struct, UnsetType

from flagprof.model.charges import Charge, Charges
from flagprof.model.events import Strings
from flagprof.model.exchanges import Schedule
from flagprof.model.step import Gap, Phase, Step, Usage
from flagprof.model.verdicts import Caveat, Level
from flagprof.store import exchanges as exchange_format
from flagprof.store.exchanges import ExchangeV1, ScheduleV1, TrafficV1

LevelV1 = Annotated[int, msgspec.Meta(ge=1, le=3)]
CallsAndTimeV1 = tuple[int, int]


class CaveatV1(Struct, frozen=True):
    level: LevelV1
    reason: str


class UsageV1(Struct, frozen=True):
    name: list[int] = []
    calls: list[int] = []
    time_ns: list[int] = []


class PhaseV1(Struct, frozen=True):
    host_ns: int
    kernels: int
    kernel_ns: int


class GapV1(Struct, frozen=True):
    offset_ns: int
    duration_ns: int
    host: str | None = None


class ChargeV1(Struct, frozen=True, array_like=True):
    calls: int
    time_ns: int
    backward_ns: int | None
    collective_ns: int


class StepV1(Struct, frozen=True, kw_only=True):
    step: int
    host_ns: int
    wall_ns: int | None = None
    kernels: int | None = None
    kernel_ns: int | None = None
    operators: int | None = None
    launches: int | None = None
    untimed_kernels: int | None = None
    caveats: list[CaveatV1] = msgspec.field(name="findings")
    usage: UsageV1 = msgspec.field(default_factory=UsageV1)
    parts: dict[str, int] = {}
    phases: dict[str, PhaseV1] = {}
    gaps: list[GapV1] = []
    # These two are left out where they are unknown, since the first release refuses a null for them.
    collective_ns: int | UnsetType | None = UNSET
    input_ns: int | UnsetType | None = UNSET
    before_ns: int | None = None
    between_ns: int | None = None
    computing_ns: int | None = None
    copies: dict[str, CallsAndTimeV1] | None = None
    exchanges: list[ExchangeV1] | None = None
    traffic: dict[str, TrafficV1] | None = None
    blocked_ns: int | None = None
    schedule: ScheduleV1 | None = None
    modules: dict[str, ChargeV1] | None = None
    ranges: dict[str, ChargeV1] | None = None
    idle: dict[str, int] | None = None
    gap_parts: dict[str, int] | UnsetType = UNSET


def stored_step(step: Step, labels: Strings) -> StepV1:
    return StepV1(
        step=step.step,
        host_ns=step.host_ns,
        wall_ns=step.wall_ns,
        kernels=step.kernels,
        kernel_ns=step.kernel_ns,
        operators=step.operators,
        launches=step.launches,
        untimed_kernels=step.untimed_kernels,
        caveats=stored_caveats(step.caveats),
        usage=stored_usage(step.usage),
        parts=step.parts,
        phases={name: PhaseV1(each.host_ns, each.kernels, each.kernel_ns) for name, each in step.phases.items()},
        gaps=[GapV1(gap.offset_ns, gap.duration_ns, gap.host) for gap in step.gaps],
        collective_ns=unset_if_none(step.collective_ns),
        input_ns=unset_if_none(step.input_ns),
        before_ns=step.before_ns,
        between_ns=step.between_ns,
        computing_ns=step.computing_ns,
        copies=step.copies,
        exchanges=exchange_format.to_stored(step.exchanges, labels),
        traffic=exchange_format.stored_traffic(step.traffic),
        blocked_ns=step.blocked_ns,
        schedule=ScheduleV1(step.schedule.forwards, step.schedule.chunks) if step.schedule else None,
        modules=stored_charges(step.modules),
        ranges=stored_charges(step.ranges),
        idle=step.idle,
        gap_parts=step.gap_parts or UNSET,
    )


def upgrade_step(stored: StepV1, labels: list[str]) -> Step:
    return Step(
        step=stored.step,
        host_ns=stored.host_ns,
        wall_ns=stored.wall_ns,
        kernels=stored.kernels,
        kernel_ns=stored.kernel_ns,
        operators=stored.operators,
        launches=stored.launches,
        untimed_kernels=stored.untimed_kernels,
        caveats=upgrade_caveats(stored.caveats),
        usage=upgrade_usage(stored.usage),
        parts=stored.parts,
        phases={name: Phase(each.host_ns, each.kernels, each.kernel_ns) for name, each in stored.phases.items()},
        gaps=[Gap(gap.offset_ns, gap.duration_ns, gap.host) for gap in stored.gaps],
        collective_ns=none_if_unset(stored.collective_ns),
        input_ns=none_if_unset(stored.input_ns),
        before_ns=stored.before_ns,
        between_ns=stored.between_ns,
        computing_ns=stored.computing_ns,
        copies=stored.copies,
        exchanges=exchange_format.upgrade(stored.exchanges, labels),
        traffic=exchange_format.upgrade_traffic(stored.traffic),
        blocked_ns=stored.blocked_ns,
        schedule=Schedule(stored.schedule.forwards, stored.schedule.chunks) if stored.schedule else None,
        modules=upgrade_charges(stored.modules),
        ranges=upgrade_charges(stored.ranges),
        idle=stored.idle,
        gap_parts=None if stored.gap_parts is UNSET else stored.gap_parts,
    )


def stored_usage(usage: Usage) -> UsageV1:
    return UsageV1(usage.name, usage.calls, list(usage.time_ns))


def upgrade_usage(stored: UsageV1) -> Usage:
    return Usage(stored.name, stored.calls, stored.time_ns)


def stored_charges(charges: Charges | None) -> dict[str, ChargeV1] | None:
    if charges is None:
        return None
    return {
        name: ChargeV1(each.calls, each.time_ns, each.backward_ns, each.collective_ns) for name, each in charges.items()
    }


def upgrade_charges(stored: dict[str, ChargeV1] | None) -> Charges | None:
    if stored is None:
        return None
    return {
        name: Charge(each.calls, each.time_ns, each.backward_ns, each.collective_ns) for name, each in stored.items()
    }


def stored_caveats(caveats: list[Caveat]) -> list[CaveatV1]:
    return [CaveatV1(caveat.level.value, caveat.reason) for caveat in caveats]


def upgrade_caveats(stored: list[CaveatV1]) -> list[Caveat]:
    return [Caveat(Level(caveat.level), caveat.reason) for caveat in stored]


def unset_if_none(value: int | None) -> int | UnsetType:
    return UNSET if value is None else value


def none_if_unset(value: int | UnsetType | None) -> int | None:
    return None if value is UNSET else value
