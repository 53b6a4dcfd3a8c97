"""Read the records of a job that is running, as they are written."""

from __future__ import annotations

import contextlib
import itertools
import os
import time
from pathlib import Path

from flagprof.errors import FlagprofError, say
from flagprof.load.discover import Found, discover_folders
from flagprof.load.runs import StoredRank, StoredRun, is_alive, select_run
from flagprof.model.records import Record, StepRecord
from flagprof.store.folder import RankFolder
from flagprof.store.names import RECORDS
from flagprof.store.records import decode_lines
from flagprof.store.validation import read_checked_manifest

RECENT_BYTES = 1 << 14
"""The last hundred records or so."""
_AWAIT_S = 0.5
_EVERY_STEPS_LINES = (b'{"record": "step"', b'{"record": "device"')


class Tail:
    """One rank's records, from those in the last `recent_bytes` of its file."""

    def __init__(self, stored: StoredRank, recent_bytes: int = 0) -> None:
        self.folder = RankFolder(stored.folder)
        self.manifest = stored.manifest
        """As of the last call of `may_be_running`."""
        self.rank = stored.manifest.rank
        self._offset = 0
        self.skip_to_end(recent_bytes)

    def skip_to_end(self, recent_bytes: int = 0) -> None:
        with contextlib.suppress(OSError):
            self._offset = max(0, self.folder.records_size() - recent_bytes)

    def read(self) -> list[Record]:
        """The records whose lines have become whole since the last call."""
        records, _ = decode_lines(self._new_lines())
        return records

    def read_unusual(self) -> list[Record]:
        """The same without the steps that were only watched, which are nearly all."""
        lines = [line for line in self._new_lines() if b'"capture"' in line or not line.startswith(_EVERY_STEPS_LINES)]
        records, _ = decode_lines(lines)
        return records

    def _new_lines(self) -> list[bytes]:
        try:
            with open(self.folder.path / RECORDS, "rb") as file:
                file.seek(self._offset)
                whole_lines, _, _ = file.read().rpartition(b"\n")
        except OSError:
            return []
        self._offset += len(whole_lines)
        return whole_lines.splitlines()

    def may_be_running(self) -> bool:
        with contextlib.suppress(FlagprofError):
            self.manifest = read_checked_manifest(self.folder.path)
        return is_alive(self.manifest) is not False


def last_steps(folder: Path, count: int) -> list[StepRecord]:
    """Up to so many of a rank's recent steps, the last one last. No line before them is parsed."""
    try:
        with open(f"{folder}/{RECORDS}", "rb", buffering=0) as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - RECENT_BYTES))
            whole_lines, _, _ = file.readall().rpartition(b"\n")
    except OSError:
        return []
    records = (record for line in reversed(whole_lines.split(b"\n")) for record in decode_lines([line])[0])
    steps = (record for record in records if isinstance(record, StepRecord))
    return list(itertools.islice(steps, count))[::-1]


def await_job(path: Path) -> None:
    """If `path` is missing or empty, wait until a job's first rank has written there."""
    with contextlib.suppress(OSError):  # Reading the job says what is wrong with the path.
        if path.exists() and any(path.iterdir()):
            return
        say(f"Waiting for a job to write to {path}. Ctrl-C ends that.")
        while not (path.exists() and discover_folders(path).rank_folders):
            time.sleep(_AWAIT_S)


def find_job(path: Path) -> Found:
    if not os.path.lexists(path) and os.access(path.parent, os.X_OK):
        raise FlagprofError(
            f"{path} does not exist. Give the profile_dir of a job that has started. "
            "`flagprof status --follow` waits for one."
        )
    return discover_folders(path)


def open_tails(path: Path, run_id: str | None) -> list[Tail]:
    """Each begins with the rank's next record."""
    return [Tail(stored) for stored in live_ranks(path, run_id)]


def live_ranks(path: Path, run_id: str | None) -> list[StoredRank]:
    """The latest attempt of each rank of `run_id`, else of the newest run that is alive, else of the newest."""
    run = select_run(path, find_job(path).rank_folders, run_id, prefer_alive=True).run
    if run is None:
        raise FlagprofError(f"{path} holds no run of flagprof's. Give the profile_dir of a job that has started.")
    return latest_attempts(run)


def latest_attempts(run: StoredRun) -> list[StoredRank]:
    by_attempt = sorted(run.ranks, key=lambda stored: stored.manifest.attempt)
    latest = {stored.manifest.rank: stored for stored in by_attempt}
    return [latest[rank] for rank in sorted(latest)]
