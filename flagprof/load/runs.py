"""Sort the rank folders of a run directory into runs, and choose one."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass, field
from pathlib import Path

from flagprof.errors import FlagprofError
from flagprof.model.manifest import Manifest, Outcome
from flagprof.store.names import MANIFEST, RECORDS
from flagprof.store.validation import read_checked_manifest

_SAME_START_NS = 120 * 10**9
"""The nodes of one launch start within this time of each other."""
_QUIET_S = 600
"""A rank on another host that has written nothing for this long is taken for dead."""


@dataclass
class StoredRank:
    """One attempt of one rank."""

    folder: Path
    manifest: Manifest


@dataclass
class StoredRun:
    run_id: str
    ranks: list[StoredRank] = field(default_factory=list)
    unopened: set[int] = field(default_factory=set)
    """The ranks whose folders were passed over, because others were chosen."""

    @property
    def manifests(self) -> list[Manifest]:
        return [rank.manifest for rank in self.ranks]

    @property
    def started_ns(self) -> int:
        return min(manifest.started_ns for manifest in self.manifests)

    def missing_ranks(self) -> list[int]:
        """The requested ranks that left no folder."""
        newest = max(self.manifests, key=lambda manifest: manifest.started_ns)
        per_node = newest.ranks_per_node
        if newest.world_size % per_node or any(each.ranks_per_node != per_node for each in self.manifests):
            per_node = newest.world_size  # The nodes differ in size, so where each begins is not known.
        requested = newest.plan.ranks.expand(newest.world_size, per_node)
        return sorted(set(requested) - self.unopened - {manifest.rank for manifest in self.manifests})


@dataclass
class Selection:
    run: StoredRun | None
    """None where no manifest can be read."""
    other_ids: list[str]
    unreadable: list[str]
    """One message for each manifest that cannot be read, unless it lies with another run's."""


def select_run(path: Path, folders: list[Path], wanted: str | None, prefer_alive: bool = False) -> Selection:
    """Of the rank folders under `path`: the run whose id is or begins with `wanted`, or else the newest."""
    ranks = []
    damaged = {}
    for folder in folders:
        try:
            ranks.append(StoredRank(folder, read_checked_manifest(folder)))
        except FlagprofError as error:
            damaged[folder] = str(error)
    runs = _group(ranks)
    if not runs:
        return Selection(None, [], list(damaged.values()))

    chosen = runs[-1]
    if wanted is not None:
        chosen = _find(runs, wanted, path)
    elif prefer_alive:
        chosen = next((run for run in reversed(runs) if any(map(_shows_life, run.ranks))), chosen)
    others = [run for run in runs if run is not chosen]
    folders_of_others = {rank.folder.parent for run in others for rank in run.ranks}
    unreadable = [message for folder, message in damaged.items() if folder.parent not in folders_of_others]
    return Selection(chosen, [run.run_id for run in others], unreadable)


def is_alive(manifest: Manifest) -> bool | None:
    """Whether the rank is still running. None for one on another host that has not said that it ended."""
    if manifest.outcome is not Outcome.RUNNING:
        return False
    if manifest.host != os.uname().nodename:
        return None
    return os.path.exists(f"/proc/{manifest.pid}")


def _shows_life(rank: StoredRank) -> bool:
    """A rank that was killed on another host still reads `running`. There, only a recent write is a sign of life."""
    alive = is_alive(rank.manifest)
    if alive is not None:
        return alive
    try:
        last_write_s = max((rank.folder / name).stat().st_mtime for name in (RECORDS, MANIFEST))
    except OSError:
        return False
    return time.time() - last_write_s < _QUIET_S


def _group(ranks: list[StoredRank]) -> list[StoredRun]:
    """The runs, oldest first."""
    by_id: dict[str, StoredRun] = {}
    for rank in ranks:
        run_id = rank.manifest.run_id
        by_id.setdefault(run_id, StoredRun(run_id)).ranks.append(rank)
    runs: list[StoredRun] = []
    for run in sorted(by_id.values(), key=lambda run: run.started_ns):
        launch = next((earlier for earlier in reversed(runs) if _are_one_launch(earlier, run)), None)
        if launch:
            launch.ranks += run.ranks
        else:
            runs.append(run)
    return runs


def _find(runs: list[StoredRun], wanted: str, path: Path) -> StoredRun:
    exact = [run for run in runs if any(manifest.run_id == wanted for manifest in run.manifests)]
    matches = exact or [run for run in runs if run.run_id.startswith(wanted)]
    if len(matches) != 1:
        known = ", ".join(run.run_id for run in runs)
        raise FlagprofError(f"{len(matches)} runs in {path} match {wanted!r}. Choose one of: {known}.")
    return matches[0]


def _are_one_launch(earlier: StoredRun, later: StoredRun) -> bool:
    """Nodes under a plain torchrun, with no scheduler, each name the run on their own."""
    first = earlier.ranks[0].manifest
    second = later.ranks[0].manifest
    return (
        first.rendezvous is not None
        and first.rendezvous == second.rendezvous
        and first.world_size == second.world_size
        and first.plan.window == second.plan.window
        and first.plan.ranks == second.plan.ranks
        and first.plan.profiler == second.plan.profiler
        and later.started_ns - earlier.started_ns < _SAME_START_NS
        and _ranks_at_start(earlier).isdisjoint(_ranks_at_start(later))
    )


def _ranks_at_start(run: StoredRun) -> set[int]:
    started_ns = run.started_ns
    return {manifest.rank for manifest in run.manifests if manifest.started_ns - started_ns < _SAME_START_NS}
