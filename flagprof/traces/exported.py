"""What a timeline of `flagprof export` holds beyond its events, so that it reads back as its source did."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated

import msgspec

from flagprof.traces.model import Info, Total

KEY = "flagprofExport"
"""The top-level field, which comes before the events so that a file that is cut off still has it."""
VERSION = 1
EXPORT_FORMAT = "flagprof"
TRACKS_PER_LANE = 64
"""A `tid` is a lane's number times this, plus a track: events that overlap without nesting each need their own."""
STEP_CATEGORY = "step"
STEP_LANE = -(2**62)
"""In `ranges`: the lane of the steps' own ranges, each named by `STEP_NAME`."""
STEP_NAME = "step {}"

Findings = list[tuple[Annotated[int, msgspec.Meta(ge=1, le=3)], str]]
"""Levels and reasons."""


@dataclass
class ExportedStep:
    step: int
    host_ns: int
    wall_ns: int | None
    before_ns: int | None
    kernels: int | None
    findings: Findings


@dataclass
class ExportedRank:
    pids: Annotated[list[int], msgspec.Meta(min_length=1)]
    """The process that marks the steps comes first."""
    rank: int | None
    attempt: int
    world_size: int | None
    host: str | None
    device: str | None
    step_source: str | None
    versions: dict[str, str]
    unit: str
    has_data: bool
    lag_ns: int
    """How far into the first step the GPU was still busy with work that the slice leaves out."""
    totals: list[Total]
    checks: list[str]
    findings: Findings
    steps: list[ExportedStep]
    check_results: dict[str, str] = field(default_factory=dict)


@dataclass
class ExportInfo(Info):
    ranks: list[ExportedRank] = field(default_factory=list)
