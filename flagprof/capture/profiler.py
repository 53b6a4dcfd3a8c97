"""StepProfiler, for a training loop that marks its own steps."""

from __future__ import annotations

import contextlib
import operator
import os
import sys
from contextlib import AbstractContextManager
from types import TracebackType

from flagprof.capture import opening, placement, trainers
from flagprof.capture.pending import PendingRecorder
from flagprof.capture.phases import Microbatch
from flagprof.capture.recorder import Recorder
from flagprof.capture.trainers.schedules import mark_schedules
from flagprof.config import handover
from flagprof.config.identity import Identity
from flagprof.config.plan import Plan, resolve
from flagprof.config.tree import Tree
from flagprof.errors import FlagprofError, say
from flagprof.store.folder import open_rank

_SOURCE = "explicit"


class StepProfiler:
    """Captures the configured steps on the configured ranks, and does nothing anywhere else.

    with StepProfiler.from_config(cfg) as profiler:
        for step in range(first, last):
            with profiler.step(step):
                train_one_step()
    """

    _recorder: Recorder | PendingRecorder | None = None

    @classmethod
    def from_config(cls, config: object) -> StepProfiler:
        """Read the settings from a Hydra config, a mapping, a ProfileConfig or an argparse namespace.

        Raises FlagprofError for a bad setting. Under the wrapper, the launch's settings win and the loop's step
        numbers are used.
        """
        tree = Tree(config)
        plan = resolve(tree.settings(), tree.exp_dir())
        profiler = cls()
        if attached := Recorder.attached() or PendingRecorder.current():
            if plan and opening.differs(plan, attached.plan):
                say("The settings given to StepProfiler differ from the launch's. The launch's are used.")
            profiler._recorder = attached
        elif plan and not os.environ.get(handover.UNSELECTED):
            profiler._recorder = _own_recorder(plan, tree)
        if profiler._recorder:
            profiler._recorder.claim(_SOURCE, overrule=True)
        return profiler

    def step(self, step: int) -> AbstractContextManager[None]:
        """Mark one whole optimizer step. `step` is the number of steps finished before it, also after a resume."""
        try:
            number = operator.index(step)
        except TypeError:
            raise FlagprofError(f"StepProfiler.step was given {step!r}. Give the step's number.") from None
        if self._recorder is None:
            return contextlib.nullcontext()
        return self._recorder.step(number, _SOURCE)

    def phase(self, name: str, microbatch: int | None = None, chunk: int = 0) -> AbstractContextManager[None]:
        """Mark a part of the step: `forward`, `backward`, `optimizer` or `data`.

        In a pipeline, give each forward and backward its microbatch, and its chunk where a rank runs several stages.
        Both count from 0. megatron-core's schedules are marked without this.
        """
        if not isinstance(name, str):
            raise FlagprofError(f"StepProfiler.phase was given {name!r}. Give a name, such as 'forward'.")
        which = None
        if microbatch is not None:
            which = Microbatch(_count(microbatch, "microbatch"), _count(chunk, "chunk"))
        if self._recorder is None:
            return contextlib.nullcontext()
        return self._recorder.phases(name, which)

    def close(self) -> None:
        """Save an open window and wait for its counts. Leaving the `with` block, or Python, does this too."""
        if self._recorder:
            self._recorder.close()

    def __enter__(self) -> StepProfiler:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._recorder:
            self._recorder.close(hurried=error is not None)


def _count(value: int, name: str) -> int:
    with contextlib.suppress(TypeError):
        if operator.index(value) >= 0:
            return operator.index(value)
    raise FlagprofError(f"StepProfiler.phase was given {name}={value!r}. Give a whole number, counted from 0.")


def _own_recorder(plan: Plan, tree: Tree) -> Recorder | None:
    """The recorder of a process that the wrapper has not started. None on a rank that is not selected."""
    opening.refuse_external(plan)
    identity = _identity()
    chosen = opening.plan_if_chosen(plan, tree, identity)
    if chosen is None:
        return None
    folder, manifest = open_rank(chosen, identity, sys.argv)
    recorder = Recorder(folder, manifest, sys.executable, trainers.BUILT_IN)
    mark_schedules(recorder.phases)
    return recorder


def _identity() -> Identity:
    place = placement.place_in_group()
    if place is None:
        return Identity.from_environment(os.environ)
    with contextlib.suppress(FlagprofError):
        identity = Identity.from_environment(os.environ)
        if (identity.rank, identity.world_size) == place:
            return identity
    rank, world_size = place  # Started without a launcher, as by mp.spawn.
    return Identity(rank, world_size, local_rank=rank, per_node=world_size)
