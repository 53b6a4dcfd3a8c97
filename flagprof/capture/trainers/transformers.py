"""The Hugging Face Trainer and its subclasses.

Its callback handler is watched, and no callback is added: the step then ends before any callback logs, and the
trainer's list of callbacks, from which a checkpoint's state is made, stays the same on every rank.
"""

from __future__ import annotations

from typing import Any

from flagprof.capture.patching import after_import, observe
from flagprof.capture.trainers.declaration import Trainer
from flagprof.capture.trainers.marks import Marks
from flagprof.model.parts import CHECKPOINT, EVALUATION, LOGGING


def _install(marks: Marks) -> None:
    after_import("transformers.trainer", _Training(marks).watch)


class _Training:
    def __init__(self, marks: Marks) -> None:
        self._marks = marks
        self._recorder = marks.recorder
        self._watched: set[type] = set()
        self._trainer: Any = None
        self._open = False

    def watch(self, module: Any) -> None:
        observe(module.CallbackHandler, "on_step_begin", self._begin)
        observe(module.CallbackHandler, "on_step_end", self._end)
        observe(module.CallbackHandler, "on_epoch_end", self._drop)  # The data can run out once a step has begun.
        observe(module.Trainer, "train", self._starting, self._finished)

    def _starting(self, trainer: Any) -> None:
        if not self._marks.claim():
            return
        self._trainer = trainer
        kind = type(trainer)
        if kind not in self._watched:  # Subclasses often replace these methods.
            self._watched.add(kind)
            with self._recorder.journal.tolerating("watching the Trainer"):
                if hasattr(kind, "get_batch_samples"):  # It fetches a step's batches ahead of on_step_begin.
                    observe(kind, "get_batch_samples", self._begin)
                self._marks.phase(kind, "compute_loss", "forward")
                self._marks.phase(type(trainer.accelerator), "backward", "backward")
                self._marks.activity(kind, "_save_checkpoint", CHECKPOINT)
                self._marks.activity(kind, "evaluate", EVALUATION)
                self._marks.activity(kind, "log", LOGGING)

    def _finished(self, trainer: Any, returned: bool) -> None:
        self._drop(trainer)
        self._trainer = None

    def _begin(self, _: object) -> None:
        if self._trainer is not None and not self._open and self._marks.claim():
            with self._marks.reading_step_number():
                self._recorder.begin(int(self._trainer.state.global_step), self._marks.source)
                self._open = True

    def _end(self, _: object) -> None:
        if self._open:
            self._open = False
            self._recorder.end()

    def _drop(self, _: object) -> None:
        if self._open:
            self._open = False
            self._recorder.abandon()


TRAINER = Trainer(
    source="transformers", title="the Trainer", install=_install, logs_from_one=True, packages=("transformers",)
)
