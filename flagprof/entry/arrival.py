"""What runs as the trainer's Python starts on a selected rank, called by `boot/sitecustomize.py`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from flagprof import plugins
from flagprof.capture import trainers
from flagprof.capture.recorder import Recorder
from flagprof.capture.trainers.declaration import Trainer
from flagprof.capture.trainers.marks import Marks
from flagprof.entry.injection import follow_exec
from flagprof.store.folder import RankFolder

if TYPE_CHECKING:
    from flagprof.capture.pending import PendingRecorder


def attach(folder: str, python: str) -> None:
    """Put the recorder into this process. Each trainer's adapter then waits for its framework to be imported."""
    known = known_trainers()
    recorder = Recorder.attach(RankFolder(Path(folder)), python, known)
    install_adapters(recorder, known)
    follow_exec(recorder, python)


def known_trainers() -> list[Trainer]:
    return [*trainers.BUILT_IN, *plugins.load_all(plugins.TRAINERS, Trainer)]


def install_adapters(recorder: Recorder | PendingRecorder, known: list[Trainer]) -> None:
    for trainer in known:
        with recorder.journal.tolerating(f"installing the adapter for {trainer.title}"):
            trainer.install(Marks(recorder, trainer))
