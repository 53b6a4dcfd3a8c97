"""What runs as the trainer's Python starts on a selected rank, called by `boot/sitecustomize.py`."""

from __future__ import annotations

from pathlib import Path

from flagprof import plugins
from flagprof.capture import trainers
from flagprof.capture.recorder import Recorder
from flagprof.capture.trainers.declaration import Trainer
from flagprof.capture.trainers.marks import Marks
from flagprof.entry.injection import follow_exec
from flagprof.store.folder import RankFolder


def attach(folder: str, python: str) -> None:
    """Put the recorder into this process. Each trainer's adapter then waits for its framework to be imported."""
    known = [*trainers.BUILT_IN, *plugins.load_all(plugins.TRAINERS, Trainer)]
    recorder = Recorder.attach(RankFolder(Path(folder)), python, known)
    for trainer in known:
        with recorder.journal.tolerating(f"installing the adapter for {trainer.title}"):
            trainer.install(Marks(recorder, trainer))
    follow_exec(recorder, python)
