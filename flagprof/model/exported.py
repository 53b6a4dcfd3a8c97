"""What a timeline of `flagprof export` holds beyond its events, so that it reads back as its source did."""

from __future__ import annotations

from dataclasses import dataclass, field

from flagprof.model.events import Info, Total
from flagprof.model.summary import Rank

EXPORT_FORMAT = "flagprof"
"""The `format` of a trace that flagprof exported."""
STEP_LANE = -(2**62)
"""In `ranges`: the lane of the steps' own ranges, each named by `STEP_NAME`."""
STEP_NAME = "step {}"


@dataclass
class ExportedRank:
    summary: Rank
    """The rank as its source had it: who it is, its caveats, and each step's times and count of kernels."""
    pids: list[int]
    """Its processes in the timeline. The one that marks the steps comes first."""
    has_data: bool
    lag_ns: int
    """How far into the first step the GPU was still busy with work that the slice leaves out."""
    totals: list[Total]


@dataclass
class ExportInfo(Info):
    ranks: list[ExportedRank] = field(default_factory=list)
