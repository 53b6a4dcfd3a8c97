"""torchtitan, whose `train_step` also reduces and logs its metrics. So a step ends earlier, with the update."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from flagprof.capture.patching import after_import, observe
from flagprof.capture.trainers.declaration import Trainer
from flagprof.capture.trainers.marks import Marks
from flagprof.model.parts import CHECKPOINT, EVALUATION, LOGGING


def _install(marks: Marks) -> None:
    training = _Training(marks)
    after_import(
        "torchtitan.trainer", lambda module: observe(module.Trainer, "__init__", training.claim, training.made)
    )


class _Training:
    def __init__(self, marks: Marks) -> None:
        self._marks = marks
        self._recorder = marks.recorder
        self._watched: set[type] = set()
        self._open = False

    def claim(self, trainer: Any) -> None:
        self._marks.claim()  # Its checkpointer calls optimizer.step() to make the optimizer's state.

    def made(self, trainer: Any, returned: bool) -> None:
        kind = type(trainer)  # Subclasses often replace these methods.
        if not returned or kind in self._watched:
            return
        self._watched.add(kind)
        with self._recorder.journal.tolerating("watching torchtitan's trainer"):
            observe(kind, "train_step", self._begin, self._end)
            if hasattr(trainer, "engine"):  # From 0.4.
                self._mark_data(kind, "microbatch_generator")
                observe(type(trainer.engine), "optim_step", after=self._end)
                self._marks.phase(type(trainer.engine), "forward_backward", "forward_backward")
            else:
                self._mark_data(kind, "batch_generator")
                observe(type(trainer.lr_schedulers), "step", after=self._end)
                self._marks.phase(kind, "forward_backward_step", "forward_backward")
            self._mark_activities(trainer)

    def _mark_activities(self, trainer: Any) -> None:
        """A part that the trainer lacks is None, which has no such method."""
        checkpointer = getattr(getattr(trainer, "engine", trainer), "checkpointer", None)
        self._marks.activity(type(checkpointer), "save", CHECKPOINT)
        self._marks.activity(type(getattr(trainer, "validator", None)), "validate", EVALUATION)
        self._marks.activity(type(getattr(trainer, "metrics_processor", None)), "log", LOGGING)

    def _mark_data(self, kind: type, name: str) -> None:
        """Its loaders need not be torch's, which are marked already."""
        original = getattr(kind, name)
        phases = self._recorder.phases

        @functools.wraps(original)
        def batches(*args: Any, **kwargs: Any) -> Iterator[Any]:
            source = original(*args, **kwargs)
            exhausted = object()
            while True:
                with phases("data"):
                    batch = next(source, exhausted)
                if batch is exhausted:
                    return
                yield batch

        setattr(kind, name, batches)

    def _begin(self, trainer: Any) -> None:
        if not self._open and self._marks.claim():
            with self._marks.reading_step_number():
                step = trainer.engine.num_completed_steps if hasattr(trainer, "engine") else trainer.step - 1
                self._recorder.begin(int(step), self._marks.source)
                self._open = True

    def _end(self, _: object, returned: bool) -> None:
        if self._open:
            self._open = False
            if returned:
                self._recorder.end()
            else:
                self._recorder.abandon()


TRAINER = Trainer(
    source="torchtitan", title="torchtitan", install=_install, logs_from_one=True, packages=("torchtitan",)
)
