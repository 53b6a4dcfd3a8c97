"""The answer of `flagprof explain`. The fields of these records, in this order, are the command's JSON."""

from __future__ import annotations

from dataclasses import dataclass, field

from flagprof.analysis.explain.critical_path import Part
from flagprof.analysis.explain.mfu import Utilisation


@dataclass
class Finding:
    kind: str
    gain_ns: int
    """By how much a step would be shorter, if only this were mended."""
    ranks: list[int]
    stage: int | None
    evidence: str
    fix: str
    is_bound: bool
    """Whether the gain is only an upper limit."""
    profiler_ns: int | None = None
    """How much of the gain is there only under the profiler. None where no record shows that."""


@dataclass
class WhatIf:
    changes: list[str]
    gain_ns: int | None


@dataclass
class Unchecked:
    kind: str
    reason: str


@dataclass
class StandIn:
    """A rank that was replayed, in a job of which not all were."""

    rank: int
    stands_for: list[int]
    """Itself, and the ranks that were not replayed and are most like it."""
    stands_out: bool


@dataclass
class Explanation:
    """Times are for one step, as means over the ranks and steps."""

    wall_ns: int
    between_ns: int | None
    mfu: float | None
    utilisation: Utilisation
    ranks: list[int]
    steps: list[int]
    """Empty where the whole trace counts as one."""
    parts: list[Part]
    idle: list[Part] | None
    critical_path: list[Part]
    replayed_ns: int | None = None
    unexplained_ns: int | None = None
    """The delays on the critical path that have no recorded cause. Every replay keeps them as they were."""
    why_no_gains: str | None = None
    findings: list[Finding] = field(default_factory=list)
    minor_findings: list[Finding] = field(default_factory=list)
    """Those whose gain is too small to tell from the noise between two runs."""
    not_checked: list[Unchecked] = field(default_factory=list)
    what_if: list[WhatIf] = field(default_factory=list)
    dependencies: dict[str, int] = field(default_factory=dict)
    """How many waits were recorded, and how many of each sort were inferred."""
    profiler_ns: int | None = None
    """By how much the profiler slowed a step, where the run's own record shows that it did."""
    sample: list[StandIn] | None = None
    """None where no rank was left out of the replay."""
    warnings: list[str] = field(default_factory=list)
