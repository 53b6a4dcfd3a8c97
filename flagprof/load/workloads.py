"""Find the counter files under a path, and join the passes of each process."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from flagprof.model.counters import Dispatch, Key, Machine
from flagprof.model.events import Info
from flagprof.traces import readers
from flagprof.traces.io.folders import walk
from flagprof.traces.readers.rocm import machines
from flagprof.traces.readers.rocm.counters import holds_counters, read_counters

_PASS_FOLDER = re.compile(r"(?:pmc|pass)_?\d+")
_SUFFIXES = ".csv", ".csv.gz", ".txt"


@dataclass
class Workload:
    """The dispatches of one process."""

    source: Path
    machine: Machine
    benchmarks: Path | None
    multiplexed: bool
    dispatches: dict[Key, Dispatch] = field(default_factory=dict)


def counter_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path] if holds_counters(path) else []
    found = []
    for folder in walk(path):
        # Beside a workload's own results lie the pieces that they were made from.
        if own := _of_workload(folder.names):
            folder.skip_subfolders()
        for file in (folder.path / name for name in own or folder.names if name.endswith(_SUFFIXES)):
            with contextlib.suppress(OSError):
                if file.is_file() and holds_counters(file):
                    found.append(file)
    return found


def read_workloads(files: list[Path], info: Info, needed: re.Pattern[str]) -> list[Workload]:
    """A workload has thousands of counters. Those that are not `needed` are read only where it has no others."""
    found = _joined(files, info, needed.fullmatch)
    if any(dispatch.counters for each in found for dispatch in each.dispatches.values()):
        return found
    return _joined(files, Info(info.format), bool)


def _joined(files: list[Path], info: Info, wanted: Callable[[str], object]) -> list[Workload]:
    """Files of one folder are passes where their counters differ, and processes where they are the same."""
    found: dict[tuple[object, ...], Workload] = {}
    seen: Counter[tuple[object, ...]] = Counter()
    for file in files:
        folder = file.parent.parent if _PASS_FOLDER.fullmatch(file.parent.name) else file.parent
        sysinfo = _existing(folder / "sysinfo.csv")
        dispatches = read_counters(file, info, wanted if sysinfo else bool)
        group = folder, readers.rank_in_name(file)
        kind = *group, frozenset(name for each in dispatches.values() for name in each.counters)
        key = *group, 0 if sysinfo else seen[kind]
        seen[kind] += 1
        if key not in found:
            config = _existing(folder / "profiling_config.yaml")
            machine = machines.read_sysinfo(sysinfo) if sysinfo else _agent(file)
            multiplexed = bool(config and machines.is_multiplexed(config))
            found[key] = Workload(folder if sysinfo else file, machine, _existing(folder / "roofline.csv"), multiplexed)
        for identity, dispatch in dispatches.items():
            joined = found[key].dispatches.setdefault(identity, dispatch)
            joined.counters = dispatch.counters | joined.counters
            joined.spans |= dispatch.spans
    return list(found.values())


def _of_workload(names: list[str]) -> list[str]:
    merged = [name for name in names if name in ("pmc_perf.csv", "pmc_perf.csv.gz")]
    passes = [name for name in names if name.startswith("results_") and "sysinfo.csv" in names]
    return sorted(merged)[:1] or sorted(passes)


def _agent(file: Path) -> Machine:
    own = file.with_name(file.name.partition("counter_collection")[0] + "agent_info.csv")
    agents = _existing(own) or min(file.parent.glob("*agent_info.csv"), default=None)
    return machines.read_agents(agents) if agents else Machine()


def _existing(path: Path) -> Path | None:
    return path if path.is_file() else None
