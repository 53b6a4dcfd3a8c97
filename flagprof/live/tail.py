"""Read the records of a job that is running, as they are written."""

from __future__ import annotations

import contextlib
from pathlib import Path

from flagprof.errors import FlagprofError
from flagprof.load.discover import discover
from flagprof.load.runs import StoredRank, StoredRun, is_alive, select_run
from flagprof.model.records import Record
from flagprof.store.folder import RECORDS, RankFolder
from flagprof.store.records import decode_lines
from flagprof.store.validation import read_checked_manifest

_RECENT_BYTES = 1 << 14


class Tail:
    """One rank's records, from its last hundred or so."""

    def __init__(self, stored: StoredRank) -> None:
        self.folder = RankFolder(stored.folder)
        self.manifest = stored.manifest
        """As of the last call of `may_be_running`."""
        self.rank = stored.manifest.rank
        self._offset = 0
        with contextlib.suppress(OSError):
            self._offset = max(0, self.folder.records_size() - _RECENT_BYTES)

    def read(self) -> list[Record]:
        """The records whose lines have become whole since the last call."""
        try:
            with open(self.folder.path / RECORDS, "rb") as file:
                file.seek(self._offset)
                whole_lines, _, _ = file.read().rpartition(b"\n")
        except OSError:
            return []
        self._offset += len(whole_lines)
        records, _ = decode_lines(whole_lines.splitlines())
        return records

    def may_be_running(self) -> bool:
        with contextlib.suppress(FlagprofError):
            self.manifest = read_checked_manifest(self.folder.path)
        return is_alive(self.manifest) is not False


def open_tails(path: Path, run_id: str | None) -> list[Tail]:
    """The latest attempt of each rank of `run_id`, else of the newest run that is alive, else of the newest."""
    run = select_run(path, discover(path).rank_folders, run_id, prefer_alive=True).run
    if run is None:
        raise FlagprofError(f"{path} holds no run of flagprof's. Give the profile_dir of a job that has started.")
    return [Tail(stored) for stored in latest_attempts(run)]


def latest_attempts(run: StoredRun) -> list[StoredRank]:
    by_attempt = sorted(run.ranks, key=lambda stored: stored.manifest.attempt)
    latest = {stored.manifest.rank: stored for stored in by_attempt}
    return [latest[rank] for rank in sorted(latest)]
