"""DeepSpeed's engines, whose `global_steps` rises once for each update, also for one that is skipped on overflow.

A pipeline's step is a call of `train_batch`. Any other engine is driven by the user's own loop, which may do a step's
work before it calls the engine, such as a teacher's forward pass. So there, as in a plain loop, a step runs from one
update to the next.
"""

from __future__ import annotations

import sys
import weakref
from functools import partial
from typing import Any

from flagprof.capture.patching import after_import, observe
from flagprof.capture.trainers.declaration import Trainer
from flagprof.capture.trainers.marks import DEEPSPEED, Marks
from flagprof.model.parts import BACKWARD, CHECKPOINT, DATA, EVALUATION, FORWARD, LOGGING, OPTIMIZER

_PHASES_OF_INSTRUCTIONS = {"LoadMicroBatch": DATA, "ForwardPass": FORWARD, "BackwardPass": BACKWARD}
_SEVERAL_ENGINES = (
    "A second DeepSpeed engine is being trained, so steps cannot be told, and nothing more is recorded. "
    "Mark the steps with flagprof.StepProfiler."
)


def _install(marks: Marks) -> None:
    steps = _Steps(marks)
    after_import("deepspeed.runtime.engine", partial(_patch_engine, marks, steps))
    after_import("deepspeed.runtime.pipe.engine", partial(_patch_pipeline, marks, steps))
    after_import(
        "deepspeed.monitor.monitor", lambda module: marks.activity(module.MonitorMaster, "write_events", LOGGING)
    )


def _patch_engine(marks: Marks, steps: _Steps, module: Any) -> None:
    kind = module.DeepSpeedEngine
    phases = marks.recorder.phases

    def mark_phase(name: str, phase: str) -> None:
        observe(kind, name, lambda _: phases.begin(phase), lambda *_: phases.end(phase), compilable=True)

    # Only an engine with an optimizer calls this, and it may step the optimizer there to make its state.
    marks.claim_at(kind, "_configure_optimizer")
    mark_phase("forward", FORWARD)
    mark_phase("backward", BACKWARD)
    mark_phase("_take_model_step", OPTIMIZER)
    # These come second, so that a step begins outside its first phase.
    observe(kind, "forward", steps.going_forward, compilable=True)
    observe(kind, "backward", steps.training, compilable=True)
    observe(kind, "step", steps.stepping, steps.stepped, compilable=True)
    observe(kind, "load_checkpoint", steps.loading)
    marks.activity(kind, "save_checkpoint", CHECKPOINT)


def _patch_pipeline(marks: Marks, steps: _Steps, module: Any) -> None:
    kind = module.PipelineEngine
    observe(kind, "train_batch", steps.batch_begins, steps.batch_ended)
    marks.activity(kind, "eval_batch", EVALUATION)
    # A schedule's instructions are run from this table, which holds the methods as they were defined.
    table = kind._INSTRUCTION_MAP
    for instruction, method in table.items():
        if phase := _PHASES_OF_INSTRUCTIONS.get(instruction.__name__):
            marks.phase(kind, method.__name__, phase)
            table[instruction] = getattr(kind, method.__name__)


class _Steps:
    """Follows the one engine that is trained."""

    def __init__(self, marks: Marks) -> None:
        self._marks = marks
        self._recorder = marks.recorder
        self._followed: weakref.ref[Any] | None = None
        self._has_given_up = False
        self._step: int | None = None
        """The number of the open step."""
        self._count_before = 0
        """The engine's `global_steps` as its `step` was called."""

    def going_forward(self, engine: Any) -> None:
        """The first step begins no earlier, since a checkpoint may be loaded until then."""
        if self._step is not None or not sys.modules["torch"].is_grad_enabled():
            return
        with self._marks.reading_step_number():
            may_be_followed = self._followed is None or self._is_followed(engine)
            has_optimizer = engine.basic_optimizer is not None  # Under ZeRO, `optimizer` is set even without one.
            if may_be_followed and has_optimizer and self._follow(engine):
                self._begin(engine)

    def training(self, engine: Any) -> None:
        with self._marks.reading_step_number():
            if self._follow(engine) and self._step is None:
                self._begin(engine)
                self._leave_out("its forward pass did not go through DeepSpeed's engine, so its start was not seen")

    def stepping(self, engine: Any) -> None:
        self.training(engine)  # The loop may have called the loss's own `backward`.
        with self._marks.reading_step_number():
            self._count_before = int(engine.global_steps)

    def stepped(self, engine: Any, returned: bool) -> None:
        if not returned or not self._is_marking(engine):
            return
        with self._marks.reading_step_number():
            if int(engine.global_steps) != self._count_before:  # Else gradients are still being accumulated.
                self._end(engine)
                self._begin(engine)

    def loading(self, engine: Any) -> None:
        if self._is_marking(engine):
            self._drop()

    def batch_begins(self, engine: Any) -> None:
        with self._marks.reading_step_number():
            if self._follow(engine):
                self._begin(engine)

    def batch_ended(self, engine: Any, returned: bool) -> None:
        if not self._is_marking(engine):
            return
        with self._marks.reading_step_number():
            if returned:
                self._end(engine)
            else:
                self._drop()

    def _is_followed(self, engine: Any) -> bool:
        return self._followed is not None and self._followed() is engine

    def _is_marking(self, engine: Any) -> bool:
        """Whether a step of this engine is open, and nobody else has claimed the steps since it began."""
        return self._step is not None and self._is_followed(engine) and self._marks.claim()

    def _follow(self, engine: Any) -> bool:
        """This engine is being trained. Returns whether its steps are to be marked."""
        if self._has_given_up or not self._marks.claim():
            return False
        if self._followed is None:
            self._followed = weakref.ref(engine)
        if not self._is_followed(engine):
            self._give_up()
        return not self._has_given_up

    def _begin(self, engine: Any) -> None:
        self._step = int(engine.global_steps)
        self._recorder.begin(self._step, self._marks.source)

    def _end(self, engine: Any) -> None:
        count = int(engine.global_steps)
        if count - 1 != self._step:
            self._leave_out(f"DeepSpeed's global_steps was {count} at its end")
        self._step = None
        self._recorder.end()

    def _leave_out(self, reason: str) -> None:
        """The open step gets no record as it ends."""
        self._recorder.abandon()
        if self._step is not None and self._step in self._recorder.plan.window:
            self._recorder.journal.problem(f"Step {self._step} is not recorded: {reason}.")

    def _drop(self) -> None:
        self._step = None
        self._recorder.abandon()

    def _give_up(self) -> None:
        """No step will end again, so an open window would grow for good, and a watched rank would seem to stall."""
        self._has_given_up = True
        self._drop()
        self._recorder.journal.problem(_SEVERAL_ENGINES)
        self._recorder.close()


TRAINER = Trainer(source=DEEPSPEED, title="DeepSpeed", install=_install, logs_from_one=True, packages=("deepspeed",))
