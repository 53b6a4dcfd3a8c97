"""Find a few ranks of a large run by their folders' names. On a shared disk, opening every folder takes long."""

from __future__ import annotations

import os
from itertools import pairwise
from pathlib import Path

from flagprof.errors import FlagprofError
from flagprof.load.options import LoadOptions
from flagprof.load.runs import Selection, select_run
from flagprof.store.names import FOLDER_NAME
from flagprof.store.validation import read_checked_manifest

_LEAST_NS_BETWEEN_RUNS = 600 * 10**9
"""Of runs that began closer than this, one rank each cannot tell which is the newer, or whether they are one."""

_Listing = list[tuple[int, int, str]]
"""The attempt, the rank and the name of each folder of one run, in that order."""


def select_few(path: Path, options: LoadOptions) -> Selection | None:
    """As `select_run`, but of each run it opens only the folders of the wanted ranks and one more.

    None unless `path` is plainly a run directory, or one run of it, as flagprof wrote it.
    """
    try:
        listings = _list_runs(path)
    except OSError:
        return None
    if not listings or not _are_distinct_runs(listings):
        return None
    folders = [
        run / name
        for run, listing in listings.items()
        for index, (_, rank, name) in enumerate(listing)
        if index == 0 or options.wants(rank)
    ]
    selection = select_run(path, folders, options.run)
    if selection.run is None or selection.unreadable:
        return None
    selection.run.unopened = {rank for _, rank, _ in listings[selection.run.ranks[0].folder.parent]}
    selection.run.unopened -= {manifest.rank for manifest in selection.run.manifests}
    return selection


def _are_distinct_runs(listings: dict[Path, _Listing]) -> bool:
    starts_ns = []
    for run, [(_, _, first), *_] in listings.items():
        try:
            manifest = read_checked_manifest(run / first)
        except FlagprofError:
            return False
        if manifest.run_id != run.name:
            return False
        starts_ns.append(manifest.started_ns)
    return all(later - earlier >= _LEAST_NS_BETWEEN_RUNS for earlier, later in pairwise(sorted(starts_ns)))


def _list_runs(path: Path) -> dict[Path, _Listing]:
    """Empty if there is a folder that is neither a run's nor a rank's."""
    if listing := _list_ranks(path):
        return {path: listing}
    listings = {path / name: _list_ranks(path / name) for name in _subfolders(path)}
    return listings if all(listings.values()) else {}


def _list_ranks(run: Path) -> _Listing:
    listing = []
    for name in _subfolders(run):
        match = FOLDER_NAME.match(name)
        if not match:
            return []
        listing.append((int(match["attempt"]), int(match["rank"]), name))
    return sorted(listing)


def _subfolders(path: Path) -> list[str]:
    with os.scandir(path) as entries:
        return sorted(entry.name for entry in entries if entry.is_dir() and not entry.name.startswith("."))
