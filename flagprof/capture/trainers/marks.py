"""What a trainer's adapter tells the recorder through."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from flagprof.capture.patching import surround

if TYPE_CHECKING:
    from flagprof.capture.pending import PendingRecorder
    from flagprof.capture.recorder import Recorder
    from flagprof.capture.trainers.declaration import Trainer

DEEPSPEED = "deepspeed"
"""The one source whose claim gives way to any other. A trainer may make an engine before it claims the steps."""


class Marks:
    """Marks steps and phases in the name of one trainer. Nothing that it adds to a call ever raises."""

    def __init__(self, recorder: Recorder | PendingRecorder, trainer: Trainer) -> None:
        self.recorder = recorder
        """For the built-in adapters whose steps are no single call."""
        self.source = trainer.source
        self._title = trainer.title

    def steps(self, owner: Any, name: str, number: Callable[..., Any]) -> None:
        """Mark each call of `owner.name` as a step. `number` gets the call's arguments, and returns the step's."""

        def stepping(*args: Any, **kwargs: Any) -> AbstractContextManager[None]:
            if self.claim():
                with self.reading_step_number():
                    return self.recorder.step(int(number(*args, **kwargs)), self.source)
            return contextlib.nullcontext()

        surround(owner, name, stepping)

    def phase(self, owner: Any, name: str, phase: str) -> None:
        """Mark each call of `owner.name` as a part of the step, such as `forward`."""
        phases = self.recorder.phases
        surround(owner, name, lambda *_, **__: phases(phase))

    def activity(self, owner: Any, name: str, activity: str) -> None:
        """Time each call of `owner.name`, if there is such a thing, as `checkpoint`, `evaluation` or `logging`."""
        if hasattr(owner, name):
            stopwatch = self.recorder.stopwatch
            surround(owner, name, lambda *_, **__: stopwatch(activity))

    def claim_at(self, owner: Any, name: str) -> None:
        """Claim the steps as `owner.name` is called, since loading a checkpoint can call `optimizer.step()`."""

        def claiming(*_: object, **__: object) -> AbstractContextManager[None]:
            self.claim()
            return contextlib.nullcontext()

        surround(owner, name, claiming)

    def claim(self) -> bool:
        """Stop the counting of optimizer steps. False if another trainer, or the user's loop, marks the steps."""
        return self.recorder.claim(self.source, overrule=self.recorder.source == DEEPSPEED)

    def reading_step_number(self) -> AbstractContextManager[None]:
        """An error in this block is recorded as a problem."""
        return self.recorder.journal.tolerating(f"reading {self._title}'s step number")
