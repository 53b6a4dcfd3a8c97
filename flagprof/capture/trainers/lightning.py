"""Lightning, under both of its package names.

Its loops are watched directly. A callback would show in `trainer.callbacks`, miss the fetch of a step's first batch,
and run after other callbacks have logged.
"""

from __future__ import annotations

import sys
from functools import partial
from typing import Any

from flagprof.capture.patching import after_import, observe
from flagprof.capture.trainers.declaration import Trainer
from flagprof.capture.trainers.marks import Marks
from flagprof.model.parts import CHECKPOINT, EVALUATION, LOGGING

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")


def _install(marks: Marks) -> None:
    for package in _PACKAGES:
        after_import(package, partial(_patch, marks))


def _patch(marks: Marks, package: Any) -> None:
    def find(module: str, name: str) -> Any:
        return getattr(sys.modules[f"{package.__name__}.{module}"], name)

    fit = _Fit(marks)
    phases = marks.recorder.phases
    automatic = find("loops.optimization.automatic", "_AutomaticOptimization")
    observe(find("loops.training_epoch_loop", "_TrainingEpochLoop"), "advance", fit.fetching, fit.advanced)
    observe(automatic, "run", after=fit.trained)
    observe(find("loops.optimization.manual", "_ManualOptimization"), "run", after=fit.trained)
    # This comes after the hooks above, so that a release without them is still counted as a plain loop.
    observe(package.Trainer, "fit", fit.starting, lambda *_: fit.drop())
    observe(package.Trainer, "save_checkpoint", lambda _: fit.interrupted("saved a checkpoint"))
    observe(find("loops.evaluation_loop", "_EvaluationLoop"), "run", lambda _: fit.interrupted("ran validation"))
    observe(package.callbacks.LearningRateFinder, "lr_find", fit.tuning, fit.tuned)
    observe(package.callbacks.BatchSizeFinder, "scale_batch_size", fit.tuning, fit.tuned)

    marks.activity(package.Trainer, "save_checkpoint", CHECKPOINT)
    marks.activity(find("loops.evaluation_loop", "_EvaluationLoop"), "run", EVALUATION)
    logger = find("trainer.connectors.logger_connector.logger_connector", "_LoggerConnector")
    marks.activity(logger, "log_metrics", LOGGING)

    marks.phase(automatic, "_training_step", "forward")
    # Under manual optimization these two are called from `training_step`, which torch.compile may be tracing.
    observe(
        package.strategies.Strategy,
        "backward",
        before=lambda _: phases.begin("backward"),
        after=lambda *_: phases.end("backward"),
        compilable=True,
    )
    # The last microbatch runs as a closure inside optimizer.step(), and is no part of that phase.
    observe(
        package.plugins.Precision,
        "_wrap_closure",
        before=lambda _: phases.end("optimizer"),
        after=lambda *_: phases.begin("optimizer"),
        compilable=True,
    )


class _Fit:
    """A step lasts until `global_step` moves, which it also does when a gradient scaler skips the update."""

    def __init__(self, marks: Marks) -> None:
        self._marks = marks
        self._recorder = marks.recorder
        self._step: int | None = None
        """The number of the open step."""
        self._has_trained = False
        """Whether the open step has run a microbatch yet."""
        self._tuning = False

    def tuning(self, finder: Any) -> None:
        """The tuner's trial steps move `global_step` too, and it is put back afterwards."""
        self._tuning = True

    def tuned(self, finder: Any, returned: bool) -> None:
        self._tuning = False

    def starting(self, trainer: Any) -> None:
        self._marks.claim()

    def fetching(self, loop: Any) -> None:
        if self._step is None and not self._tuning and self._marks.claim():
            with self._marks.reading_step_number():
                self._step = int(loop.trainer.global_step)
                self._has_trained = False
                self._recorder.begin(self._step, self._marks.source)

    def trained(self, loop: Any, returned: bool) -> None:
        step = self._step
        if step is None or not returned:
            return
        self._has_trained = True
        with self._marks.reading_step_number():
            moved = int(loop.trainer.global_step) - step
            if moved:
                self._step = None
                self._recorder.end(max(moved, 1))
            if moved > 1 and step in self._recorder.plan.window:
                self._recorder.journal.problem(
                    f"Lightning's global_step rose by {moved} in one batch, once for each optimizer step. "
                    "Such a batch is recorded as one step, under the first of its numbers."
                )

    def advanced(self, loop: Any, returned: bool) -> None:
        if not self._has_trained:  # The data ran out, or a resumed run goes to its validation first.
            self.drop()

    def interrupted(self, did: str) -> None:
        if self._step is not None and self._step in self._recorder.plan.window:
            self._recorder.journal.problem(
                f"Lightning {did} between the microbatches of step {self._step}, so that step's counts include it."
            )

    def drop(self) -> None:
        if self._step is not None:
            self._step = None
            self._recorder.abandon()


TRAINER = Trainer(source="lightning", title="Lightning", install=_install, packages=("lightning",))
