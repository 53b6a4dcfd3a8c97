"""A rank's summary, as baselines, digests and the cache store it.

A field may be added with None as its default, which is what older files then give. None may be renamed or removed.
"""

from __future__ import annotations

from typing import Annotated

import msgspec
from msgspec import UNSET, Struct, UnsetType

from flagprof.model.events import Content, Strings
from flagprof.model.exchanges import Schedule
from flagprof.model.groups import Place
from flagprof.model.summary import Gap, Launched, Phase, Rank, Source, Step, Unit, Usage
from flagprof.model.verdicts import Caveat, CheckResult, Level
from flagprof.store import exchanges as exchange_format
from flagprof.store.exchanges import ExchangeV1, ScheduleV1, TrafficV1

LevelV1 = Annotated[int, msgspec.Meta(ge=1, le=3)]
CallsAndTimeV1 = tuple[int, int]

_CHECK_RESULTS = {result.value: result for result in CheckResult}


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


class LaunchedV1(Struct, frozen=True):
    operator: int
    shapes: int
    kernel: int
    steps: dict[int, CallsAndTimeV1] = {}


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


class RankV1(Struct, frozen=True, kw_only=True):
    source: str
    format: str | None = None
    rank: int | None = None
    attempt: int = 0
    world_size: int | None = None
    host: str | None = None
    device: str | None = None
    step_source: str | None = None
    step_marker: str | None = None
    unit: str = "kernels"
    kernels: int | None = None
    kernel_ns: int | None = None
    unassigned_kernels: int | None = None
    summary_only: bool = False
    steps: list[StepV1] = []
    names: list[str] = []
    unassigned: UsageV1 = msgspec.field(default_factory=UsageV1)
    launched: list[LaunchedV1] = []
    checks: list[str] = []
    caveats: list[CaveatV1] = msgspec.field(name="findings")
    warnings: list[str] = []
    versions: dict[str, str] = {}
    manifest: dict[str, object] = {}
    """Always empty, and never read."""
    unassigned_copies: dict[str, CallsAndTimeV1] | None = None
    check_results: dict[str, str] = {}
    settings: dict[str, bool] = {}
    process: int | UnsetType = UNSET
    """The rank's process in `source`, where that file holds several ranks."""
    device_index: int | UnsetType = UNSET
    """The rank's device in `source`, where its process used several."""
    contents: list[str] | UnsetType = UNSET
    operator_categories: dict[int, str] = {}
    coordinates: dict[str, int] = {}
    layout: dict[str, int] = {}
    whole: StepV1 | None = None
    labels: list[str] = []
    """The messages of the steps' exchanges."""


def to_stored(rank: Rank) -> RankV1:
    labels = Strings()
    steps = [_stored_step(step, labels) for step in rank.steps]
    whole = _stored_step(rank.whole, labels) if rank.whole else None
    return RankV1(
        source=rank.source.path,
        format=rank.format,
        rank=rank.rank,
        attempt=rank.attempt,
        world_size=rank.world_size,
        host=rank.host,
        device=rank.device,
        step_source=rank.step_source,
        step_marker=rank.step_marker,
        unit=rank.unit.value,
        kernels=rank.kernels,
        kernel_ns=rank.kernel_ns,
        unassigned_kernels=rank.unassigned_kernels,
        summary_only=rank.summary_only,
        steps=steps,
        names=rank.names,
        operator_categories=rank.operator_categories,
        unassigned=_stored_usage(rank.unassigned),
        launched=[LaunchedV1(each.operator, each.shapes, each.kernel, each.steps) for each in rank.launched],
        checks=rank.checks,
        caveats=_stored_caveats(rank.caveats),
        warnings=rank.warnings,
        versions=rank.versions,
        unassigned_copies=rank.unassigned_copies,
        check_results=stored_check_results(rank.check_results),
        settings=rank.settings,
        process=_unset_if_none(rank.source.process),
        device_index=_unset_if_none(rank.source.device),
        contents=UNSET if rank.contents is None else sorted(content.value for content in rank.contents),
        coordinates=rank.place.coordinates,
        layout=rank.place.layout,
        whole=whole,
        labels=list(labels),
    )


def upgrade(stored: RankV1) -> Rank:
    """Raises ValueError for a value that the model has no place for."""
    if not _is_consistent(stored):
        raise ValueError("its tables do not fit together")
    contents = None
    if stored.contents is not UNSET:
        contents = frozenset(content for content in Content if content.value in stored.contents)
    return Rank(
        source=Source(stored.source, _none_if_unset(stored.process), _none_if_unset(stored.device_index)),
        format=stored.format,
        rank=stored.rank,
        attempt=stored.attempt,
        world_size=stored.world_size,
        host=stored.host,
        device=stored.device,
        step_source=stored.step_source,
        step_marker=stored.step_marker,
        unit=Unit(stored.unit),
        kernels=stored.kernels,
        kernel_ns=stored.kernel_ns,
        unassigned_kernels=stored.unassigned_kernels,
        summary_only=stored.summary_only,
        steps=[_upgrade_step(step, stored.labels) for step in stored.steps],
        names=stored.names,
        operator_categories=stored.operator_categories,
        unassigned=_upgrade_usage(stored.unassigned),
        launched=[Launched(each.operator, each.shapes, each.kernel, each.steps) for each in stored.launched],
        checks=stored.checks,
        caveats=_upgrade_caveats(stored.caveats),
        warnings=stored.warnings,
        versions=stored.versions,
        unassigned_copies=stored.unassigned_copies,
        check_results=upgrade_check_results(stored.check_results),
        settings=stored.settings,
        contents=contents,
        place=Place(stored.coordinates, stored.layout),
        whole=_upgrade_step(stored.whole, stored.labels) if stored.whole else None,
    )


def stored_check_results(results: dict[str, CheckResult]) -> dict[str, str]:
    return {check: result.value for check, result in results.items()}


def upgrade_check_results(stored: dict[str, str]) -> dict[str, CheckResult]:
    """A result that this release does not know is undecided."""
    return {check: _CHECK_RESULTS.get(word, CheckResult.UNDECIDED) for check, word in stored.items()}


def _is_consistent(stored: RankV1) -> bool:
    """Whether its parallel lists have equal lengths, and every index has a name."""
    indexes = {index for each in stored.launched for index in (each.operator, each.shapes, each.kernel)}
    for usage in (stored.unassigned, *(step.usage for step in stored.steps)):
        if not len(usage.name) == len(usage.calls) == len(usage.time_ns):
            return False
        indexes.update(usage.name)
    return not indexes or (min(indexes) >= 0 and max(indexes) < len(stored.names))


def _stored_step(step: Step, labels: Strings) -> StepV1:
    return StepV1(
        step=step.step,
        host_ns=step.host_ns,
        wall_ns=step.wall_ns,
        kernels=step.kernels,
        kernel_ns=step.kernel_ns,
        operators=step.operators,
        launches=step.launches,
        untimed_kernels=step.untimed_kernels,
        caveats=_stored_caveats(step.caveats),
        usage=_stored_usage(step.usage),
        parts=step.parts,
        phases={name: PhaseV1(each.host_ns, each.kernels, each.kernel_ns) for name, each in step.phases.items()},
        gaps=[GapV1(gap.offset_ns, gap.duration_ns, gap.host) for gap in step.gaps],
        collective_ns=_unset_if_none(step.collective_ns),
        input_ns=_unset_if_none(step.input_ns),
        before_ns=step.before_ns,
        between_ns=step.between_ns,
        computing_ns=step.computing_ns,
        copies=step.copies,
        exchanges=exchange_format.to_stored(step.exchanges, labels),
        traffic=exchange_format.stored_traffic(step.traffic),
        blocked_ns=step.blocked_ns,
        schedule=ScheduleV1(step.schedule.forwards, step.schedule.chunks) if step.schedule else None,
    )


def _upgrade_step(stored: StepV1, labels: list[str]) -> Step:
    return Step(
        step=stored.step,
        host_ns=stored.host_ns,
        wall_ns=stored.wall_ns,
        kernels=stored.kernels,
        kernel_ns=stored.kernel_ns,
        operators=stored.operators,
        launches=stored.launches,
        untimed_kernels=stored.untimed_kernels,
        caveats=_upgrade_caveats(stored.caveats),
        usage=_upgrade_usage(stored.usage),
        parts=stored.parts,
        phases={name: Phase(each.host_ns, each.kernels, each.kernel_ns) for name, each in stored.phases.items()},
        gaps=[Gap(gap.offset_ns, gap.duration_ns, gap.host) for gap in stored.gaps],
        collective_ns=_none_if_unset(stored.collective_ns),
        input_ns=_none_if_unset(stored.input_ns),
        before_ns=stored.before_ns,
        between_ns=stored.between_ns,
        computing_ns=stored.computing_ns,
        copies=stored.copies,
        exchanges=exchange_format.upgrade(stored.exchanges, labels),
        traffic=exchange_format.upgrade_traffic(stored.traffic),
        blocked_ns=stored.blocked_ns,
        schedule=Schedule(stored.schedule.forwards, stored.schedule.chunks) if stored.schedule else None,
    )


def _stored_usage(usage: Usage) -> UsageV1:
    return UsageV1(usage.name, usage.calls, usage.time_ns)


def _upgrade_usage(stored: UsageV1) -> Usage:
    return Usage(stored.name, stored.calls, stored.time_ns)


def _stored_caveats(caveats: list[Caveat]) -> list[CaveatV1]:
    return [CaveatV1(caveat.level.value, caveat.reason) for caveat in caveats]


def _upgrade_caveats(stored: list[CaveatV1]) -> list[Caveat]:
    return [Caveat(Level(caveat.level), caveat.reason) for caveat in stored]


def _unset_if_none(value: int | None) -> int | UnsetType:
    return UNSET if value is None else value


def _none_if_unset(value: int | UnsetType | None) -> int | None:
    return None if value is UNSET else value
