"""What a trace says about itself, as a digest stores it."""

from __future__ import annotations

from msgspec import Struct

from flagprof.model.collectives import Group
from flagprof.model.events import Clock, Info, Total


class TotalV1(Struct, frozen=True, omit_defaults=True):
    name: str
    calls: int
    time_ns: int
    inclusive_ns: int | None = None


class GroupV1(Struct, frozen=True):
    name: str | None = None
    description: str | None = None
    ranks: tuple[int, ...] | None = None
    size: int | None = None


class InfoV1(Struct, frozen=True):
    format: str
    rank: int | None = None
    world_size: int | None = None
    device: str | None = None
    versions: dict[str, str] = {}
    clock: str = "epoch"
    gpu_traced: bool = False
    losses: list[str] = []
    doubts: list[str] = []
    repairs: list[str] = []
    drops: list[tuple[int, int]] | None = None
    counter_mode: bool = False
    warnings: list[str] = []
    blind_spots: list[str] = []
    partial_by_design: bool = False
    totals: list[TotalV1] = []
    process_ranks: dict[int, int] = {}
    merged_processes: list[int] = []
    unread: list[str] = []
    is_mixed: bool = False
    read_by: dict[str, int] = {}
    source_sizes: dict[str, int] | None = None
    groups: list[GroupV1] = []


def to_stored(info: Info) -> InfoV1:
    return InfoV1(
        format=info.format,
        rank=info.rank,
        world_size=info.world_size,
        device=info.device,
        versions=info.versions,
        clock=info.clock.value,
        gpu_traced=info.gpu_traced,
        losses=info.losses,
        doubts=info.doubts,
        repairs=info.repairs,
        drops=info.drops,
        counter_mode=info.counter_mode,
        warnings=info.warnings,
        blind_spots=info.blind_spots,
        partial_by_design=info.partial_by_design,
        totals=stored_totals(info.totals),
        process_ranks=info.process_ranks,
        merged_processes=info.merged_processes,
        unread=info.unread,
        is_mixed=info.is_mixed,
        read_by=info.read_by,
        source_sizes=info.source_sizes,
        groups=[GroupV1(group.name, group.description, group.ranks, group.size) for group in info.groups],
    )


def upgrade(stored: InfoV1) -> Info:
    return Info(
        format=stored.format,
        rank=stored.rank,
        world_size=stored.world_size,
        device=stored.device,
        versions=stored.versions,
        clock=Clock(stored.clock),
        gpu_traced=stored.gpu_traced,
        losses=stored.losses,
        doubts=stored.doubts,
        repairs=stored.repairs,
        drops=stored.drops,
        counter_mode=stored.counter_mode,
        warnings=stored.warnings,
        blind_spots=stored.blind_spots,
        partial_by_design=stored.partial_by_design,
        totals=upgrade_totals(stored.totals),
        process_ranks=stored.process_ranks,
        merged_processes=stored.merged_processes,
        unread=stored.unread,
        is_mixed=stored.is_mixed,
        read_by=stored.read_by,
        source_sizes=stored.source_sizes,
        groups=[Group(group.name, group.description, group.ranks, group.size) for group in stored.groups],
    )


def stored_totals(totals: list[Total]) -> list[TotalV1]:
    return [TotalV1(total.name, total.calls, total.time_ns, total.inclusive_ns) for total in totals]


def upgrade_totals(stored: list[TotalV1]) -> list[Total]:
    return [Total(total.name, total.calls, total.time_ns, total.inclusive_ns) for total in stored]
