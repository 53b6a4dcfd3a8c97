"""What the files beside a set of counters say about the GPU."""

from __future__ import annotations

import math
import re
from pathlib import Path

from flagprof.model.counters import Machine
from flagprof.model.events import Info
from flagprof.traces.io.csv_table import Table


def read_sysinfo(path: Path) -> Machine:
    """Its `hbm_bw` is not read: a real MI325X's says 768 GB/s."""
    row = next(iter(_records(path)), {})
    arch = row.get("gpu_arch") or row.get("gpu_soc") or None
    return Machine(
        "gfx90a" if arch == "mi200" else arch,
        row.get("gpu_model") or row.get("name") or None,
        _positive(row.get("cu_per_gpu") or row.get("numCU")),
        _positive(row.get("max_sclk") or row.get("sclk")),
        _positive(row.get("lds_banks_per_cu") or row.get("LDSBanks")),
        row.get("compute_partition") in ("DPX", "TPX", "QPX", "CPX"),
    )


def read_agents(path: Path) -> Machine:
    """The first GPU in rocprofv3's `agent_info.csv`."""
    row = next((row for row in _records(path) if row.get("Agent_Type") == "GPU"), {})
    units, clock = _positive(row.get("Cu_Count")), _positive(row.get("Max_Engine_Clk_Fcompute"))
    return Machine(row.get("Name"), row.get("Product_Name"), units, clock)


def read_benchmarks(path: Path) -> dict[str, float]:
    """The first device of a `roofline.csv`. A 0 there means not measured, and is left out."""
    row = next(iter(_records(path)), {})
    return {name: value for name, cell in row.items() if (value := _positive(cell))}


def is_multiplexed(config: Path) -> bool:
    """Whether `profiling_config.yaml` says that each launch got only some of the counters."""
    return bool(re.search(r"^iteration_multiplexing: *['\"]?kernel", config.read_text(errors="replace"), re.M))


def _records(path: Path) -> list[dict[str, str]]:
    table = Table(path, Info("csv"))
    columns = [name for name in table.columns if name]
    return [dict(zip(columns, row, strict=True)) for row in table.rows(columns, [], loose="command")] if columns else []


def _positive(cell: str | None) -> float | None:
    try:
        value = float(cell or "")
    except ValueError:
        return None
    return value if math.isfinite(value) and 1e-3 < value < 1e15 else None
