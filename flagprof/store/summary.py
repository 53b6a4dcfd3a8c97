"""A rank's summary, as baselines, digests and the cache store it.

A field may be added with None as its default, which is what older files then give. None may be renamed or removed.
"""

from __future__ import annotations

import functools
from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType

from flagprof.model.events import Content, Strings
from flagprof.model.groups import Place
from flagprof.model.summary import Launched, Rank, Source, Unit
from flagprof.model.verdicts import CheckResult
from flagprof.store.step import (
    CallsAndTimeV1,
    CaveatV1,
    ChargeV1,
    StepV1,
    UsageV1,
    none_if_unset,
    stored_caveats,
    stored_charges,
    stored_step,
    stored_usage,
    unset_if_none,
    upgrade_caveats,
    upgrade_charges,
    upgrade_step,
    upgrade_usage,
)

_CHECK_RESULTS = {result.value: result for result in CheckResult}


class LaunchedV1(Struct, frozen=True):
    operator: int
    shapes: int
    kernel: int
    steps: dict[int, CallsAndTimeV1] = {}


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
    unassigned_modules: dict[str, ChargeV1] | None = None
    unassigned_ranges: dict[str, ChargeV1] | None = None
    inclusive_ns: dict[str, int] | UnsetType = UNSET
    elapsed_ns: int | UnsetType = UNSET


def decode_json(text: bytes, without: frozenset[str]) -> Rank:
    """The decoder passes over these fields of the rank and of its steps. Raises ValueError for what is no summary."""
    return upgrade(_decoder(without).decode(text))


@functools.cache
def _decoder(without: frozenset[str]) -> msgspec.json.Decoder[RankV1]:
    step = _passing_over(StepV1, without, [])
    rank = _passing_over(RankV1, without, [("steps", list[step], [])])  # type: ignore[valid-type]
    return msgspec.json.Decoder(rank)


def _passing_over(kind: type[Struct], names: frozenset[str], changed: list[tuple[str, Any, Any]]) -> Any:
    """A subclass that looks for these fields under keys that no file has, so they keep their defaults."""
    for each in msgspec.structs.fields(kind):
        if each.name in names:
            default: dict[str, Any] = {"default": each.default, "default_factory": each.default_factory}
            changed.append((each.name, each.type, msgspec.field(name=f"{each.name}, passed over", **default)))
    return msgspec.defstruct(kind.__name__, changed, bases=(kind,), kw_only=True, frozen=True)


def to_stored(rank: Rank) -> RankV1:
    labels = Strings()
    steps = [stored_step(step, labels) for step in rank.steps]
    whole = stored_step(rank.whole, labels) if rank.whole else None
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
        inclusive_ns=rank.inclusive_ns or UNSET,
        elapsed_ns=unset_if_none(rank.elapsed_ns),
        steps=steps,
        names=rank.names,
        operator_categories=rank.operator_categories,
        unassigned=stored_usage(rank.unassigned),
        launched=[LaunchedV1(each.operator, each.shapes, each.kernel, each.steps) for each in rank.launched],
        checks=rank.checks,
        caveats=stored_caveats(rank.caveats),
        warnings=rank.warnings,
        versions=rank.versions,
        unassigned_copies=rank.unassigned_copies,
        check_results=stored_check_results(rank.check_results),
        settings=rank.settings,
        process=unset_if_none(rank.source.process),
        device_index=unset_if_none(rank.source.device),
        contents=UNSET if rank.contents is None else sorted(content.value for content in rank.contents),
        coordinates=rank.place.coordinates,
        layout=rank.place.layout,
        whole=whole,
        labels=list(labels),
        unassigned_modules=stored_charges(rank.unassigned_modules),
        unassigned_ranges=stored_charges(rank.unassigned_ranges),
    )


def upgrade(stored: RankV1) -> Rank:
    """Raises ValueError for a value that the model has no place for."""
    if not _is_consistent(stored):
        raise ValueError("its tables do not fit together")
    contents = None
    if stored.contents is not UNSET:
        contents = frozenset(content for content in Content if content.value in stored.contents)
    return Rank(
        source=Source(stored.source, none_if_unset(stored.process), none_if_unset(stored.device_index)),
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
        inclusive_ns={} if stored.inclusive_ns is UNSET else stored.inclusive_ns,
        elapsed_ns=none_if_unset(stored.elapsed_ns),
        steps=[upgrade_step(step, stored.labels) for step in stored.steps],
        names=stored.names,
        operator_categories=stored.operator_categories,
        unassigned=upgrade_usage(stored.unassigned),
        launched=[Launched(each.operator, each.shapes, each.kernel, each.steps) for each in stored.launched],
        checks=stored.checks,
        caveats=upgrade_caveats(stored.caveats),
        warnings=stored.warnings,
        versions=stored.versions,
        unassigned_copies=stored.unassigned_copies,
        check_results=upgrade_check_results(stored.check_results),
        settings=stored.settings,
        contents=contents,
        place=Place(stored.coordinates, stored.layout),
        whole=upgrade_step(stored.whole, stored.labels) if stored.whole else None,
        unassigned_modules=upgrade_charges(stored.unassigned_modules),
        unassigned_ranges=upgrade_charges(stored.unassigned_ranges),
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
