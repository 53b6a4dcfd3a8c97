"""Hardware counters of single dispatches, and the GPU that they were collected on."""

from __future__ import annotations

from dataclasses import dataclass, field
from decimal import Decimal

Key = tuple[int, str]
"""A dispatch's id and its kernel's name, on which passes are joined."""


@dataclass
class Dispatch:
    id: int
    name: str
    spans: set[tuple[Decimal, Decimal]] = field(default_factory=set)
    """Its start and end in each pass, in nanoseconds."""
    counters: dict[str, float] = field(default_factory=dict)
    grid: str | None = None
    """The size of its grid, as the file spells it."""


@dataclass(frozen=True)
class Machine:
    """A GPU. What its files do not say is None."""

    arch: str | None = None
    name: str | None = None
    compute_units: float | None = None
    clock_mhz: float | None = None
    lds_banks: float | None = None
    partitioned: bool = False
    """Whether it is split into compute partitions, so that a process has only a part of it."""
