"""Plain PyTorch and megatron-core loops, which have no step function.

There a step runs from the end of one optimizer step to the end of the next, and step 0 begins when the first
optimizer has been made. One optimizer is followed: the outermost of the first call.

The optimizer and data-loading phases of every trainer are marked here too.
"""

from __future__ import annotations

import functools
import gc
import sys
import weakref
from types import MethodType, SimpleNamespace
from typing import Any

from flagprof.capture import gpu
from flagprof.capture.patching import after_import, observe
from flagprof.capture.trainers.declaration import Trainer
from flagprof.capture.trainers.marks import Marks

_OUTSIDE_BACKWARD = -1
"""The id of the running autograd task, where there is none."""
_SWITCHED = (
    "The first optimizer, whose steps are counted, stopped while another went on. "
    "Mark the steps with flagprof.StepProfiler."
)


def _install(marks: Marks) -> None:
    loop = _Loop(marks)
    after_import("torch.optim.optimizer", lambda module: loop.watch(module.Optimizer))
    after_import("megatron.core.optimizer", lambda module: loop.watch_megatron(module.MegatronOptimizer))
    after_import(
        "torch.utils.data.dataloader",
        lambda module: marks.phase(module._BaseDataLoaderIter, "__next__", "data"),
    )
    if "torch.optim.optimizer" in sys.modules:  # Only under `flagprof.attach`.
        loop.adopt_existing(sys.modules["torch.optim.optimizer"].Optimizer)


class _Loop:
    def __init__(self, marks: Marks) -> None:
        self._recorder = marks.recorder
        self._source = marks.source
        self._watched: weakref.WeakSet[type] = weakref.WeakSet()
        self._followed: weakref.ref[Any] | None = None
        self._leading: type = object
        """Once an optimizer of this kind exists, other kinds are only its parts."""
        self._step: int | None = None
        self._depth = 0
        """How many calls of `step` are running, since one optimizer may call others."""
        self._others = 0
        """How often other optimizers have stepped in the open step."""
        self._most_others = 0
        """The most that they have stepped in a finished one."""

    def watch(self, base: type) -> None:
        observe(base, "__init__", after=self._made)

    def adopt_existing(self, base: type) -> None:
        """Optimizers that were made before flagprof arrived count as made now."""
        megatrons = getattr(sys.modules.get("megatron.core.optimizer"), "MegatronOptimizer", base)
        for optimizer in [each for each in gc.get_objects() if issubclass(type(each), (base, megatrons))]:
            if not isinstance(optimizer, base):
                self._leading = megatrons
            if "step" in vars(optimizer):
                self._watch_own_step(optimizer)
            self._made(optimizer, returned=True)

    def _watch_own_step(self, optimizer: Any) -> None:
        """A learning-rate scheduler gives its optimizer a `step` that goes round what is put on the class later."""
        own_step = optimizer.step

        @functools.wraps(own_step)
        def step(_: Any, /, *args: Any, **kwargs: Any) -> Any:
            return own_step(*args, **kwargs)

        holder = SimpleNamespace(step=step)
        observe(holder, "step", self._entered, self._left, compilable=True)
        optimizer.step = MethodType(holder.step, optimizer)

    def watch_megatron(self, base: type) -> None:
        def made(optimizer: Any, returned: bool) -> None:
            self._leading = base
            self._made(optimizer, returned)

        kinds = [base]
        while kinds:  # ChainedOptimizer does not call its base's __init__, so every subclass is watched too.
            kind = kinds.pop(0)
            kinds += kind.__subclasses__()
            if "__init__" in vars(kind):
                observe(kind, "__init__", after=made)

    def _made(self, optimizer: Any, returned: bool) -> None:
        if not returned:
            return
        with self._recorder.journal.tolerating("watching the optimizer"):
            if type(optimizer) not in self._watched:
                self._watched.add(type(optimizer))
                observe(type(optimizer), "step", self._entered, self._left, compilable=True)
        if self._step is None and self._recorder.source is None:
            self._step = 0
            self._recorder.begin(0, self._source)

    def _entered(self, optimizer: Any) -> None:
        self._depth += 1
        self._recorder.phases.begin("optimizer")

    def _left(self, optimizer: Any, returned: bool) -> None:
        self._depth -= 1
        self._recorder.phases.end("optimizer")
        if self._depth or not returned or self._step is None or self._recorder.source is not None:
            return
        with self._recorder.journal.tolerating("counting optimizer steps"):
            if self._ends_step(optimizer):
                self._recorder.end()
                self._step += 1
                self._recorder.begin(self._step, self._source)

    def _ends_step(self, optimizer: Any) -> bool:
        in_backward = sys.modules["torch"]._C._current_graph_task_id() != _OUTSIDE_BACKWARD
        if in_backward or gpu.capturing_graph() or not isinstance(optimizer, self._leading):
            return False
        if self._followed is None or self._followed() is None:
            self._followed = weakref.ref(optimizer)
        is_followed = self._followed() is optimizer
        if is_followed:
            self._most_others = max(self._others, self._most_others)
            self._others = 0
        else:
            self._others += 1
        has_switched = self._others > self._most_others
        self._recorder.journal.history.why_steps_ceased = _SWITCHED if has_switched else None
        return is_followed


TRAINER = Trainer(source="optimizer", title="PyTorch", install=_install, packages=("torch",))
