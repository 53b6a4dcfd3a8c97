"""A recording of hardware counters, as a roofline needs it."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from flagprof.model.counters import Dispatch, Key, Machine


@dataclass
class Workload:
    """The dispatches of one process, with the counters of all its passes."""

    source: Path
    machine: Machine
    benchmarks_file: Path | None
    """The `roofline.csv` beside it."""
    multiplexed: bool
    """Whether each launch got only some of the counters."""
    dispatches: dict[Key, Dispatch] = field(default_factory=dict)


@dataclass
class Benchmarks:
    """The peaks that rocprof-compute measured, by the names of the columns of its `roofline.csv`."""

    source: Path
    columns: dict[str, float]


@dataclass
class KernelTrace:
    """The durations of dispatches in a run without counters, which slow a kernel down."""

    source: Path
    durations_ns: dict[Key, int]


@dataclass
class CounterRecording:
    workloads: list[Workload]
    """Those that have a dispatch."""
    benchmarks: Benchmarks | None
    kernel_trace: KernelTrace | None
    losses: list[str]
    """What could not be read of the files."""
