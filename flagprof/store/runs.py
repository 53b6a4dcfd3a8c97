"""Sort the rank folders of a run directory into runs."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from flagprof.config.selection import MAX_RANKS, Ranks
from flagprof.errors import FlagprofError
from flagprof.store.folder import MANIFEST, RankFolder
from flagprof.store.manifest import Manifest

_SAME_START_NS = 120 * 10**9


@dataclass
class StoredRun:
    run_id: str
    folders: list[tuple[Path, dict[str, Any]]] = field(default_factory=list)
    """Each rank folder with its manifest."""

    @property
    def started_ns(self) -> int:
        return int(min(manifest["started_ns"] for _, manifest in self.folders))

    @property
    def ranks(self) -> set[int]:
        return {manifest["rank"] for _, manifest in self.folders}

    def missing_ranks(self) -> list[int]:
        """The requested ranks that left no folder."""
        manifest = max((manifest for _, manifest in self.folders), key=lambda manifest: manifest["started_ns"])
        world_size, sizes = manifest["world_size"], {each["ranks_per_node"] for _, each in self.folders}
        alike = len(sizes) == 1 and world_size % min(sizes) == 0  # Otherwise, where nodes begin is not known.
        wanted = Ranks.parse(manifest["plan"]["ranks"]).expand(world_size, min(sizes) if alike else world_size)
        return sorted(set(wanted) - self.ranks)


def checked_manifest(folder: Path) -> dict[str, Any]:
    """A manifest in which every field is there and has its type."""
    data = RankFolder(folder).read_manifest()
    try:
        manifest = msgspec.convert(data, Manifest).masked()  # Which also checks the plan.
        if not 0 < manifest.ranks_per_node <= MAX_RANKS or not 0 < manifest.world_size <= MAX_RANKS:
            raise ValueError("the job's size is impossible")
    except (ValueError, TypeError, KeyError, FlagprofError) as error:
        raise FlagprofError(f"{folder / MANIFEST} is damaged ({error}). Copy it again.") from None
    return {**msgspec.to_builtins(manifest)}


def group(folders: list[tuple[Path, dict[str, Any]]]) -> list[StoredRun]:
    """The runs, oldest first."""
    by_id: dict[str, StoredRun] = {}
    for path, manifest in folders:
        by_id.setdefault(manifest["run_id"], StoredRun(manifest["run_id"])).folders.append((path, manifest))
    runs: list[StoredRun] = []
    for run in sorted(by_id.values(), key=lambda run: run.started_ns):
        if whole := next((earlier for earlier in reversed(runs) if _same_launch(earlier, run)), None):
            whole.folders += run.folders
        else:
            runs.append(run)
    return runs


def choose(runs: list[StoredRun], wanted: str | None, where: Path) -> StoredRun:
    """The newest run, or the one whose id is or begins with `wanted`."""
    if wanted is None:
        return runs[-1]
    exact = [run for run in runs if any(manifest["run_id"] == wanted for _, manifest in run.folders)]
    matches = exact or [run for run in runs if run.run_id.startswith(wanted)]
    if len(matches) != 1:
        known = ", ".join(run.run_id for run in runs)
        raise FlagprofError(f"{len(matches)} runs in {where} match {wanted!r}. Choose one of: {known}.")
    return matches[0]


def _same_launch(earlier: StoredRun, later: StoredRun) -> bool:
    """Nodes under a plain torchrun, with no scheduler, each name the run on their own."""
    first, second = earlier.folders[0][1], later.folders[0][1]
    return (
        first["rendezvous"] is not None
        and all(first[key] == second[key] for key in ("rendezvous", "world_size"))
        and all(first["plan"][key] == second["plan"][key] for key in ("window", "ranks", "profiler"))
        and later.started_ns - earlier.started_ns < _SAME_START_NS
        and _first_attempts(earlier).isdisjoint(_first_attempts(later))
    )


def _first_attempts(run: StoredRun) -> set[int]:
    start = run.started_ns
    return {manifest["rank"] for _, manifest in run.folders if manifest["started_ns"] - start < _SAME_START_NS}
