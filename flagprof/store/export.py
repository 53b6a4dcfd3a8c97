"""The header of an exported timeline, and how the timeline lays out its events."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from flagprof.errors import FlagprofError
from flagprof.model.exported import ExportedRank
from flagprof.model.step import Step
from flagprof.model.summary import Rank, Source, Unit
from flagprof.model.verdicts import Caveat, Level
from flagprof.store.step import LevelV1
from flagprof.store.summary import stored_check_results, upgrade_check_results
from flagprof.store.trace_info import TotalV1, stored_totals, upgrade_totals
from flagprof.version import __version__

VERSION = 1
KEY = "flagprofExport"
"""The header's field in the file. It comes before the events, so that a file that is cut off still has it."""
TRACKS_PER_LANE = 64
"""A `tid` is a lane's number times this, plus a track: events that overlap without nesting each need their own."""
STEP_CATEGORY = "step"
CRITICAL_PATH_CATEGORY = "critical_path"
"""Its events are worked out from the others, and are not read back."""

CaveatsV1 = list[tuple[LevelV1, str]]
"""Levels and reasons."""


class ExportedStepV1(Struct, frozen=True, kw_only=True):
    step: int
    host_ns: int
    wall_ns: int | None = None
    before_ns: int | None = None
    kernels: int | None = None
    caveats: CaveatsV1 = msgspec.field(name="findings")


class ExportedRankV1(Struct, frozen=True, kw_only=True):
    pids: Annotated[list[int], msgspec.Meta(min_length=1)]
    rank: int | None = None
    attempt: int
    world_size: int | None = None
    host: str | None = None
    device: str | None = None
    step_source: str | None = None
    versions: dict[str, str]
    unit: str
    has_data: bool
    lag_ns: int
    totals: list[TotalV1]
    checks: list[str]
    caveats: CaveatsV1 = msgspec.field(name="findings")
    steps: list[ExportedStepV1]
    check_results: dict[str, str] = {}
    device_index: int | None = None


def header(ranks: list[ExportedRank], run_id: str | None, origin_ns: int, alignment: dict[str, Any]) -> dict[str, Any]:
    """The value of `KEY`. Only `version` and `ranks` are read back."""
    return {
        "version": VERSION,
        "flagprof": __version__,
        "run_id": run_id,
        "origin_ns": origin_ns,
        "alignment": alignment,
        "ranks": msgspec.to_builtins([_stored_rank(rank) for rank in ranks]),
    }


def read_header(stored: object, path: Path) -> list[ExportedRank]:
    """`stored` is the value of `KEY` in the file at `path`. Raises ValueError where a field has the wrong type."""
    if not isinstance(stored, dict) or stored.get("version") != VERSION:
        raise FlagprofError(f"{path} is damaged, or was exported by a newer flagprof. Export it again, or upgrade.")
    return [_upgrade_rank(rank, path) for rank in msgspec.convert(stored.get("ranks"), list[ExportedRankV1])]


def _stored_rank(exported: ExportedRank) -> ExportedRankV1:
    rank = exported.summary
    return ExportedRankV1(
        pids=exported.pids,
        rank=rank.rank,
        attempt=rank.attempt,
        world_size=rank.world_size,
        host=rank.host,
        device=rank.device,
        step_source=rank.step_source,
        versions=rank.versions,
        unit=rank.unit.value,
        has_data=exported.has_data,
        lag_ns=exported.lag_ns,
        totals=stored_totals(exported.totals),
        checks=rank.checks,
        caveats=_stored_caveats(rank.caveats),
        steps=[_stored_step(step) for step in rank.steps],
        check_results=stored_check_results(rank.check_results),
        device_index=rank.source.device,
    )


def _upgrade_rank(stored: ExportedRankV1, path: Path) -> ExportedRank:
    rank = Rank(
        source=Source(str(path), stored.pids[0], stored.device_index),
        rank=stored.rank,
        attempt=stored.attempt,
        world_size=stored.world_size,
        host=stored.host,
        device=stored.device,
        step_source=stored.step_source,
        versions=stored.versions,
        unit=Unit(stored.unit),
        checks=stored.checks,
        check_results=upgrade_check_results(stored.check_results),
        caveats=_upgrade_caveats(stored.caveats),
        steps=[_upgrade_step(step) for step in stored.steps],
    )
    return ExportedRank(rank, stored.pids, stored.has_data, stored.lag_ns, upgrade_totals(stored.totals))


def _stored_step(step: Step) -> ExportedStepV1:
    return ExportedStepV1(
        step=step.step,
        host_ns=step.host_ns,
        wall_ns=step.wall_ns,
        before_ns=step.before_ns,
        kernels=step.kernels,
        caveats=_stored_caveats(step.caveats),
    )


def _upgrade_step(stored: ExportedStepV1) -> Step:
    return Step(
        step=stored.step,
        host_ns=stored.host_ns,
        wall_ns=stored.wall_ns,
        before_ns=stored.before_ns,
        kernels=stored.kernels,
        caveats=_upgrade_caveats(stored.caveats),
    )


def _stored_caveats(caveats: list[Caveat]) -> CaveatsV1:
    return [(caveat.level.value, caveat.reason) for caveat in caveats]


def _upgrade_caveats(stored: CaveatsV1) -> list[Caveat]:
    return [Caveat(Level(level), reason) for level, reason in stored]
