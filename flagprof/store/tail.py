"""Follow the step records of a job that is running."""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path
from typing import Any

from flagprof.errors import FlagprofError
from flagprof.store import runs
from flagprof.store.discover import discover
from flagprof.store.folder import MANIFEST, RECORDS, RankFolder, parse_records

_RECENT_BYTES = 1 << 14
_QUIET_S = 600


class Tail:
    """One rank's records, from its last hundred or so."""

    def __init__(self, path: Path, manifest: dict[str, Any]) -> None:
        self.folder, self.manifest, self.rank = RankFolder(path), manifest, int(manifest["rank"])
        self._offset = 0
        with contextlib.suppress(OSError):
            self._offset = max(0, (path / RECORDS).stat().st_size - _RECENT_BYTES)

    def read(self) -> list[dict[str, Any]]:
        """The whole lines that are new."""
        try:
            with open(self.folder.path / RECORDS, "rb") as file:
                file.seek(self._offset)
                data = file.read().rpartition(b"\n")[0]
        except OSError:
            return []
        self._offset += len(data)
        return parse_records(data.splitlines())

    def running(self) -> bool:
        with contextlib.suppress(FlagprofError):
            self.manifest = runs.checked_manifest(self.folder.path)
        return self.manifest["outcome"] == "running" and is_alive(self.manifest) is not False


def is_alive(manifest: dict[str, Any]) -> bool | None:
    """None for a rank on another host."""
    return os.path.exists(f"/proc/{manifest['pid']}") if manifest["host"] == os.uname().nodename else None


def open_tails(path: Path, run_id: str | None) -> list[Tail]:
    """The latest attempt of each rank of `run_id`, else of the newest run that is alive, else of the newest."""
    manifests = []
    for folder in discover(path).rank_folders:
        with contextlib.suppress(FlagprofError):
            manifests.append((folder, runs.checked_manifest(folder)))
    if not manifests:
        raise FlagprofError(f"{path} holds no run of flagprof's. Give the profile_dir of a job that has started.")
    stored = runs.group(manifests)
    if run_id is None:
        stored = _live_runs(stored) or stored
    folders = sorted(runs.choose(stored, run_id, path).folders, key=lambda each: each[1]["attempt"])
    latest = {manifest["rank"]: Tail(folder, manifest) for folder, manifest in folders}
    return [latest[rank] for rank in sorted(latest)]


def _live_runs(stored: list[runs.StoredRun]) -> list[runs.StoredRun]:
    """A run that was killed on another host still reads `running`. There, only a recent write is a sign of life."""

    def shows_life(folder: Path, manifest: dict[str, Any]) -> bool:
        if manifest["outcome"] != "running":
            return False
        alive = is_alive(manifest)
        return time.time() - _last_write_s(folder) < _QUIET_S if alive is None else alive

    return [run for run in stored if any(shows_life(*each) for each in run.folders)]


def _last_write_s(folder: Path) -> float:
    try:
        return max((folder / name).stat().st_mtime for name in (RECORDS, MANIFEST))
    except OSError:
        return 0
