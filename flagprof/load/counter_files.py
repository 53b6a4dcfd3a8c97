"""Find the files of hardware counters under a path."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from pathlib import Path

from flagprof.load.discover import Found
from flagprof.load.runs import select_run
from flagprof.model.summary import Run
from flagprof.traces.io.compression import ENDINGS, plain_name
from flagprof.traces.io.folders import Folder, walk
from flagprof.traces.readers.rocm.counters import holds_counters

_ENDINGS = ".csv", ".txt"
_MERGED_PASSES = [f"pmc_perf.csv{ending}" for ending in ("", *ENDINGS)]


def find_counter_files(path: Path, run_id: str | None, find: Callable[[Path], Found]) -> list[Path]:
    """In a run directory, only those of the chosen run. `find` is as `discover_unpacked`."""
    if not path.is_dir() and not (path.is_file() and find(path).archives):
        return _of_file(path)
    found = find(path)
    if not found.rank_folders:
        return _among(found.folders)
    run = select_run(path, found.rank_folders, run_id).run
    if run is None:
        return []
    return _under(rank.folder for rank in run.ranks)


def counter_files_of_run(path: Path, run: Run, find: Callable[[Path], Found]) -> list[Path]:
    """As `find_counter_files`, where the path has been loaded and so its run is known."""
    if run.run_id is None or not path.is_dir() or find(path).archives:
        return find_counter_files(path, run.run_id, find)
    return _under(sorted(Path(rank.source.path) for rank in run.ranks))


def _of_file(path: Path) -> list[Path]:
    if path.is_file() and holds_counters(path):
        return [path]
    return []


def _under(tops: Iterable[Path]) -> list[Path]:
    return _among(folder for top in tops for folder in walk(top))


def _among(folders: Iterable[Folder]) -> list[Path]:
    """Each of `folders` comes before those under it."""
    found = []
    workloads: set[Path] = set()
    for folder in folders:
        # Beside a workload's own results, and under them, lie the pieces that they were made from.
        if not workloads.isdisjoint(folder.path.parents):
            continue
        names = _results_of_workload(folder.names)
        if names:
            workloads.add(folder.path)
        else:
            names = folder.names
        for name in names:
            if plain_name(name).endswith(_ENDINGS):
                with contextlib.suppress(OSError):
                    found += _of_file(folder.path / name)
    return found


def _results_of_workload(names: list[str]) -> list[str]:
    """Of the files in a folder of rocprof-compute's: the merged passes, or else one for each pass. Empty elsewhere."""
    for merged in _MERGED_PASSES:
        if merged in names:
            return [merged]
    if "sysinfo.csv" not in names:
        return []
    return [name for name in names if name.startswith("results_")]
