"""A rank's access to its profile disk. One thread does all the reading and writing, so no stall holds a step up."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import shutil
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue

from flagprof.model.manifest import Manifest
from flagprof.model.records import Record
from flagprof.store.folder import RankFolder, TornWriteError
from flagprof.store.publishing import publishing

POLL_S = 0.5
PATIENCE_S = 2
"""How long a step waits for the disk. After that, none waits again until the disk has caught up."""
_SLOWEST_BYTES_PER_S = 50e6
_BACKLOG = 100_000
"""The most records that wait to be written. Later ones are dropped, and counted."""
_BATCH = 1000
_STAGING_ROOM = 4 << 30
"""With fewer bytes free in the temporary folder, a trace is written straight to the profile disk."""

Job = Callable[[], object]


class Disk:
    def __init__(self, folder: RankFolder, report: Callable[[str], None]) -> None:
        """`report` is told of each failure, on either thread."""
        self.folder = folder
        self._report = report
        self._records: deque[Record] = deque()
        self._dropped_records = 0
        self._line_is_torn = False
        self._manifest: Manifest | None = None
        self._later_problems: list[str] | None = None
        self._written_manifest: Manifest | None = None
        self._jobs: SimpleQueue[tuple[str, Job]] = SimpleQueue()
        self._polls: list[tuple[str, Job]] = []
        self._staged: set[Path] = set()
        self._thread: threading.Thread | None = None
        self._overdue: threading.Event | None = None
        """The event of the last flush that ran out of patience. It is set once the disk has caught up."""
        self._closed = False

    @property
    def is_stalled(self) -> bool:
        return self._overdue is not None and not self._overdue.is_set()

    @property
    def unwritten_records(self) -> int:
        return self._dropped_records + len(self._records)

    @property
    def unmoved_files(self) -> list[Path]:
        """Those from `staging` that are still in the temporary folder."""
        return sorted(self._staged)

    def add_record(self, record: Record) -> None:
        """It is written within `POLL_S`. If that fails, it is tried again."""
        if len(self._records) < _BACKLOG:
            self._records.append(record)
        else:
            self._dropped_records += 1

    def set_manifest(self, manifest: Manifest) -> None:
        """Have it written as it is now."""
        copied = self._manifest.captures if self._manifest else []
        # Repeated windows leave thousands of captures. Those that have not changed are not copied again.
        unchanged = {
            id(now): earlier for now, earlier in zip(manifest.captures, copied, strict=False) if now == earlier
        }
        self._manifest = copy.deepcopy(manifest, unchanged)
        self._later_problems = None

    def amend_problems(self, problems: list[str]) -> None:
        """Change the problems of the last manifest. Either thread may."""
        self._later_problems = problems

    def run(self, doing: str, job: Job) -> None:
        """Have the thread do this, after the earlier jobs."""
        if self._start_thread():
            self._jobs.put((doing, job))
        else:
            self._attempt(doing, job)

    def poll(self, doing: str, job: Job) -> None:
        """Have the thread do this every `POLL_S`."""
        self._polls.append((doing, job))

    def flush(self, patience_s: float = PATIENCE_S, even_if_stalled: bool = False) -> None:
        """Wait until all that was handed over has been tried, or for `patience_s`."""
        if self._closed or (self.is_stalled and not even_if_stalled):
            return
        done = threading.Event()
        self.run("writing its records", self.write_pending)
        self.run("writing its records", done.set)
        if not done.wait(patience_s):
            self._overdue = done
            self._report("The profile disk is slow or stalled. Training goes on, and what is to be written is kept.")

    @contextlib.contextmanager
    def staging(self, name: str) -> Iterator[Path]:
        """Yield a path for a library that writes on the calling thread. The file then becomes `name` in the folder."""
        place = self.staging_place()
        if place == self.folder.path:
            with publishing(self.folder.path / name) as direct:
                yield direct
            return
        local = place / name
        try:
            yield local
            local.stat()  # Raises if the library wrote nothing.
        except BaseException:
            self.give_up(place)
            raise
        self.bring_in(local)

    def staging_place(self) -> Path:
        """A new temporary folder, or the rank's own where there is no room. End with `bring_in` or `give_up`."""
        if shutil.disk_usage(tempfile.gettempdir()).free >= _STAGING_ROOM:
            return Path(tempfile.mkdtemp(prefix="flagprof-"))
        if self.is_stalled:
            raise OSError("the profile disk is stalled, and the temporary folder has too little room")
        return self.folder.path

    def bring_in(self, local: Path) -> None:
        """Move the one file or folder in a staging place to the rank's folder."""
        if local.parent == self.folder.path:
            return
        size = sum(path.stat().st_size for path in (local, *local.rglob("*")))
        self._staged.add(local)
        self.run(f"moving {local.name} to the profile disk", partial(self._move, local))
        self.flush(PATIENCE_S + size / _SLOWEST_BYTES_PER_S)

    def give_up(self, place: Path) -> None:
        if place != self.folder.path:
            shutil.rmtree(place, ignore_errors=True)

    def close(self) -> None:
        self._closed = True

    def _start_thread(self) -> bool:
        if self._thread is None:
            thread = threading.Thread(target=self._serve, name="flagprof-disk", daemon=True)
            try:
                thread.start()
            except RuntimeError:  # Python 3.12 starts no thread while it exits. No step was seen then, so none waits.
                return False
            self._thread = thread
        return True

    def _serve(self) -> None:
        next_poll = time.monotonic() + POLL_S
        while not self._closed:
            with contextlib.suppress(Empty):
                doing, job = self._jobs.get(timeout=max(next_poll - time.monotonic(), 0))
                self._attempt(doing, job)
            if time.monotonic() >= next_poll:
                self.write_pending()
                for doing, job in self._polls:
                    self._attempt(doing, job)
                next_poll = time.monotonic() + POLL_S

    def _attempt(self, doing: str, job: Job) -> None:
        try:
            job()
        except Exception as error:
            cause = repr(error)
            if isinstance(error, OSError) and error.strerror:
                cause = error.strerror
            self._report(f"Profiling failed while {doing}: {cause}. Training goes on.")

    def write_pending(self) -> None:
        """Only for the disk's own thread."""
        self._attempt("writing step records", self._write_records)
        self._attempt("writing its manifest", self._write_manifest)

    def _write_records(self) -> None:
        for _ in range(0, len(self._records), _BATCH):
            batch = [self._records.popleft() for _ in range(min(_BATCH, len(self._records)))]
            try:
                self.folder.append(*batch, after_torn_line=self._line_is_torn)
            except OSError as error:
                if isinstance(error, TornWriteError):
                    self._line_is_torn = True
                self._records.extendleft(reversed(batch))
                raise
            self._line_is_torn = False

    def _write_manifest(self) -> None:
        manifest = self._manifest
        problems = self._later_problems
        if manifest and problems is not None:
            manifest = dataclasses.replace(manifest, problems=problems)
        if manifest and manifest != self._written_manifest:
            self.folder.write_manifest(manifest)
            self._written_manifest = manifest

    def _move(self, local: Path) -> None:
        with publishing(self.folder.path / local.name) as target:
            _copy(local, target)
        self._staged.discard(local)
        shutil.rmtree(local.parent, ignore_errors=True)


def _copy(source: Path, target: Path) -> None:
    """A file or a folder. `copytree` would also copy modes and times, which some shared disks refuse."""
    if not source.is_dir():
        shutil.copyfile(source, target)
        return
    target.mkdir()
    for entry in source.iterdir():
        _copy(entry, target / entry.name)
