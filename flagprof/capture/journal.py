"""What a rank says about itself: its manifest, and the problems that it has met."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from flagprof.capture.disk import Disk
from flagprof.capture.history import History
from flagprof.errors import say
from flagprof.masking import mask_text
from flagprof.model.manifest import Manifest
from flagprof.store.folder import RankFolder


def describe_failure(doing: str, error: Exception) -> str:
    return f"Profiling failed while {doing}: {type(error).__name__}: {error}. Training goes on."


class Journal:
    def __init__(self, folder: RankFolder, manifest: Manifest) -> None:
        self.folder = folder
        self.manifest = manifest
        self.history = History(manifest.plan.window)
        self.disk = Disk(folder, self._disk_problem)

    def problem(self, text: str) -> None:
        """Say it in the log now, and keep it for `flagprof steps`."""
        if self._add_problem(mask_text(text)):
            self.save()

    @contextlib.contextmanager
    def tolerating(self, doing: str) -> Iterator[None]:
        """Turn an error in the block into a problem."""
        try:
            yield
        except Exception as error:
            self.problem(describe_failure(doing, error))

    def tell(self, news: str) -> None:
        """Put a line into the log alone."""
        say(f"rank {self.manifest.rank}: {news}")

    def save(self) -> None:
        """Have the manifest written, and wait for that unless the disk stalls."""
        self.save_soon()
        self.disk.flush()

    def save_soon(self) -> None:
        """Have the manifest written, without waiting for that."""
        self.manifest.first_step = self.history.first
        self.manifest.last_step = self.history.last
        self.manifest.steps_split = self.history.split
        self.manifest.step_times = self.history.step_times()
        self.disk.set_manifest(self.manifest)

    def conclude(self, patience_s: float) -> None:
        """Record how the run ended, try once more to write everything, and say what could not be written."""
        self.manifest.outcome, problem = self.history.outcome(self.manifest.captures)
        if problem:
            self.problem(problem)
        self.save_soon()
        self.disk.flush(patience_s, even_if_stalled=True)
        if unwritten := self.disk.unwritten_records:
            self.manifest.unwritten_records = unwritten
            self.problem(f"{unwritten} step record(s) could not be written.")
        for path in self.disk.unmoved_files:
            self.problem(
                f"{path} on {self.manifest.host} has not reached the profile disk. Copy it into this rank's folder."
            )

    def _disk_problem(self, text: str) -> None:
        """This may run on the disk's thread, so it reads nothing that a step changes."""
        if self._add_problem(text):
            self.disk.amend_problems(list(self.manifest.problems))

    def _add_problem(self, text: str) -> bool:
        """Log and keep a problem. False if the rank has had it before."""
        if text in self.manifest.problems:
            return False
        self.manifest.problems.append(text)
        say(f"WARNING: rank {self.manifest.rank}: {text}")
        return True
