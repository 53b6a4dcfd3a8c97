"""Read files of hardware counters, and join the passes of each process."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from flagprof.model.counters import Dispatch, Key, Machine
from flagprof.model.events import Info
from flagprof.model.workloads import Benchmarks, CounterRecording, KernelTrace, Workload
from flagprof.traces import readers
from flagprof.traces.readers.rocm import machines
from flagprof.traces.readers.rocm.counters import read_counters, read_durations

_PASS_FOLDER = re.compile(r"(?:pmc|pass)_?\d+")


class _Process(NamedTuple):
    folder: Path
    rank: int | None
    ordinal: int
    """Among the processes that share a folder and a rank."""


def read_counter_recording(files: list[Path], needed: re.Pattern[str], kernel_trace: Path | None) -> CounterRecording:
    """A workload has thousands of counters. Those that are not `needed` are read only where it has no others."""
    info = Info("counters")
    workloads = _read_workloads(files, info, needed.fullmatch)
    if not any(dispatch.counters for each in workloads for dispatch in each.dispatches.values()):
        workloads = _read_workloads(files, Info(info.format), _any_counter)  # `info` has these files' losses already.
    workloads = [each for each in workloads if each.dispatches]
    benchmarks_file = next((each.benchmarks_file for each in workloads if each.benchmarks_file), None)
    durations = None
    if kernel_trace:
        durations = KernelTrace(kernel_trace, read_durations(kernel_trace, info))
    return CounterRecording(workloads, read_benchmarks(benchmarks_file), durations, info.losses)


def read_benchmarks(file: Path | None) -> Benchmarks | None:
    if file is None:
        return None
    return Benchmarks(file, machines.read_benchmarks(file))


def _read_workloads(files: list[Path], info: Info, wanted: Callable[[str], object]) -> list[Workload]:
    """Files of one folder are passes where their counters differ, and processes where they are the same.

    The files of a folder of rocprof-compute's, which has a `sysinfo.csv`, are always passes.
    """
    workloads: dict[_Process, Workload] = {}
    files_seen: Counter[tuple[Path, int | None, frozenset[str]]] = Counter()
    for file in files:
        folder = file.parent
        if _PASS_FOLDER.fullmatch(folder.name):
            folder = folder.parent
        rank = readers.rank_in_name(file)
        sysinfo = _existing(folder / "sysinfo.csv")
        if sysinfo:
            dispatches = read_counters(file, info, wanted)
            process = _Process(folder, rank, ordinal=0)
        else:
            dispatches = read_counters(file, info, _any_counter)
            names = frozenset(name for dispatch in dispatches.values() for name in dispatch.counters)
            process = _Process(folder, rank, ordinal=files_seen[folder, rank, names])
            files_seen[folder, rank, names] += 1
        if process not in workloads:
            workloads[process] = _new_workload(file, folder, sysinfo)
        _add_pass(workloads[process], dispatches)
    return list(workloads.values())


def _new_workload(file: Path, folder: Path, sysinfo: Path | None) -> Workload:
    config = _existing(folder / "profiling_config.yaml")
    multiplexed = config is not None and machines.is_multiplexed(config)
    benchmarks_file = _existing(folder / "roofline.csv")
    if sysinfo:
        return Workload(folder, machines.read_sysinfo(sysinfo), benchmarks_file, multiplexed)
    return Workload(file, _machine_beside(file), benchmarks_file, multiplexed)


def _add_pass(workload: Workload, dispatches: dict[Key, Dispatch]) -> None:
    """A counter that an earlier pass had keeps its value."""
    for key, dispatch in dispatches.items():
        joined = workload.dispatches.setdefault(key, dispatch)
        joined.counters = dispatch.counters | joined.counters
        joined.spans |= dispatch.spans


def _machine_beside(file: Path) -> Machine:
    """From the `agent_info.csv` that rocprofv3 wrote for this file's process, or else from any beside it."""
    prefix, _, _ = file.name.partition("counter_collection")
    agents = _existing(file.with_name(f"{prefix}agent_info.csv"))
    if agents is None:
        agents = min(file.parent.glob("*agent_info.csv"), default=None)
    if agents is None:
        return Machine()
    return machines.read_agents(agents)


def _any_counter(name: str) -> bool:
    return name != ""


def _existing(path: Path) -> Path | None:
    return path if path.is_file() else None
