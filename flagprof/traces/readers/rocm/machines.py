"""What the files beside a set of counters say about the GPU."""

from __future__ import annotations

import re
from pathlib import Path

from flagprof.model.counters import Machine
from flagprof.model.events import Info
from flagprof.traces.io.csv_table import Table

_PARTITIONED_MODES = ("DPX", "TPX", "QPX", "CPX")
_MULTIPLEXING = re.compile(r"^iteration_multiplexing: *['\"]?kernel", re.M)
_SMALLEST_FIGURE = 1e-3
_LARGEST_FIGURE = 1e15


def read_sysinfo(path: Path) -> Machine:
    """The GPU in a workload's `sysinfo.csv`. Its `hbm_bw` is not read: a real MI325X's says 768 GB/s."""
    row = _first_record(path)
    arch = _cell(row, "gpu_arch", "gpu_soc")
    return Machine(
        arch="gfx90a" if arch == "mi200" else arch,
        name=_cell(row, "gpu_model", "name"),
        compute_units=_figure(_cell(row, "cu_per_gpu", "numCU")),
        clock_mhz=_figure(_cell(row, "max_sclk", "sclk")),
        lds_banks=_figure(_cell(row, "lds_banks_per_cu", "LDSBanks")),
        partitioned=row.get("compute_partition") in _PARTITIONED_MODES,
    )


def read_agents(path: Path) -> Machine:
    """The first GPU in rocprofv3's `agent_info.csv`."""
    row = next((row for row in _records(path) if row.get("Agent_Type") == "GPU"), {})
    return Machine(
        arch=row.get("Name"),
        name=row.get("Product_Name"),
        compute_units=_figure(row.get("Cu_Count")),
        clock_mhz=_figure(row.get("Max_Engine_Clk_Fcompute")),
    )


def read_benchmarks(path: Path) -> dict[str, float]:
    """The first device of a `roofline.csv`. A 0 there means not measured, and is left out."""
    figures = {name: _figure(cell) for name, cell in _first_record(path).items()}
    return {name: figure for name, figure in figures.items() if figure is not None}


def is_multiplexed(config: Path) -> bool:
    """Whether `profiling_config.yaml` says that each launch got only some of the counters."""
    return _MULTIPLEXING.search(config.read_text(errors="replace")) is not None


def _records(path: Path) -> list[dict[str, str]]:
    table = Table(path, Info("csv"))
    columns = [name for name in table.columns if name]
    if not columns:
        return []
    return [dict(zip(columns, row, strict=True)) for row in table.rows(columns, [], loose="command")]


def _first_record(path: Path) -> dict[str, str]:
    return next(iter(_records(path)), {})


def _cell(row: dict[str, str], *spellings: str) -> str | None:
    """The first cell that is not empty, of a column whose name changed between releases."""
    return next((row[name] for name in spellings if row.get(name)), None)


def _figure(cell: str | None) -> float | None:
    """The cell's number, if it can be a figure of a real GPU."""
    try:
        value = float(cell or "")
    except ValueError:
        return None
    return value if _SMALLEST_FIGURE < value < _LARGEST_FIGURE else None
