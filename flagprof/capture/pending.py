"""Stands where the adapters expect a recorder, in a process that does not know its rank before training begins.

The first step makes the real one, if the rank is chosen. As there, nothing may raise once training runs.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from typing import ClassVar

from flagprof.capture import opening, placement
from flagprof.capture.history import History
from flagprof.capture.journal import Journal, describe_failure
from flagprof.capture.phases import Phases
from flagprof.capture.recorder import Recorder
from flagprof.capture.steps import Step
from flagprof.capture.stopwatch import Stopwatch
from flagprof.capture.trainers import optimizers
from flagprof.capture.trainers.declaration import Trainer
from flagprof.capture.watching import flight_recorder
from flagprof.config.identity import Identity
from flagprof.config.plan import Plan
from flagprof.config.tree import Tree
from flagprof.errors import FlagprofError, say
from flagprof.masking import mask_text
from flagprof.store.folder import open_rank

_NO_RANK = (
    "This worker's rank cannot be told: it has no process group, and no RANK of its own. "
    "Call init_process_group before training, or set RANK and WORLD_SIZE in each worker."
)


class EarlyJournal:
    """Keeps problems until there is a rank's journal to put them in. A rank that is not chosen says nothing."""

    def __init__(self, plan: Plan) -> None:
        self.history = History(plan.window)
        self.problems: list[str] = []

    def problem(self, text: str) -> None:
        text = mask_text(text)
        if text not in self.problems:
            self.problems.append(text)

    @contextlib.contextmanager
    def tolerating(self, doing: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.problem(describe_failure(doing, error))


class PendingRecorder:
    _current: ClassVar[PendingRecorder | None] = None

    def __init__(self, plan: Plan, tree: Tree, trainers: Sequence[Trainer]) -> None:
        self.plan = plan
        self.stopwatch = Stopwatch()
        self.phases = Phases(self.stopwatch)
        self.source: str | None = None
        self._tree = tree
        self._trainers = trainers
        self._early = EarlyJournal(plan)
        self._recorder: Recorder | None = None
        self._decided_in: int | None = None
        """The process in which the rank was found chosen or not."""
        self._unconfirmed: Identity | None = None
        """A rank that was taken before there was a process group. The next step checks it."""

    @classmethod
    def attach(cls, plan: Plan, tree: Tree, trainers: Sequence[Trainer]) -> PendingRecorder:
        cls._current = cls(plan, tree, trainers)
        if plan.watch:  # The first step would be too late for this.
            with cls._current.journal.tolerating("turning the Flight Recorder on"):
                flight_recorder.turn_on()
        return cls._current

    @classmethod
    def current(cls) -> PendingRecorder | None:
        """That of this process. One that was inherited through a fork serves too, if the parent had not trained."""
        if cls._current and cls._current._decided_in in (None, os.getpid()):
            return cls._current
        return None

    @property
    def journal(self) -> Journal | EarlyJournal:
        return self._recorder.journal if self._recorder else self._early

    def claim(self, source: str, overrule: bool = False) -> bool:
        if self.source is None or overrule:
            self.source = source
        if self._recorder:
            self._recorder.claim(source, overrule)
        return self.source == source

    def step(self, step: int, source: str) -> Step:
        return Step(self, step, source)

    def begin(self, step: int, source: str) -> None:
        if self._decided_in is None or self._unconfirmed:
            # A plain loop's first step begins as its optimizer is made, which may be before the process group is.
            self._find_place(may_wait=step == 0 and source == optimizers.TRAINER.source)
        if self._recorder:
            self._recorder.begin(step, source)

    def end(self, numbers: int = 1) -> None:
        if self._recorder:
            self._recorder.end(numbers)

    def count_flops(self, flops: float) -> None:
        if self._recorder:
            self._recorder.count_flops(flops)

    def abandon(self) -> None:
        if self._recorder:
            self._recorder.abandon()

    def close(self, hurried: bool = False) -> None:
        if self._recorder:
            self._recorder.close(hurried)

    def _find_place(self, may_wait: bool) -> None:
        try:
            if self._decided_in is None or self._was_mistaken():
                self._decide(may_wait)
        except Exception as error:
            self._decided_in = os.getpid()
            self._unconfirmed = None
            cause = str(error) if isinstance(error, FlagprofError) else f"{type(error).__name__}: {error}."
            say(mask_text(f"WARNING: process {os.getpid()} is not profiled, and training goes on. {cause}"))

    def _was_mistaken(self) -> bool:
        """Whether a process group has appeared that gives another rank. If so, what was recorded is closed."""
        taken = self._unconfirmed
        self._unconfirmed = None
        place = placement.place_in_group()
        if taken is None or place in (None, (taken.rank, taken.world_size)) or self._decided_in != os.getpid():
            return False
        if self._recorder:
            self._recorder.journal.problem(
                f"This process was taken for rank {taken.rank} of {taken.world_size}, but its process group says "
                "otherwise, so disregard this folder. Make the group before the optimizer."
            )
            self._recorder.close(hurried=True)
            self._recorder = None
        return True

    def _decide(self, may_wait: bool) -> None:
        identity = self._identity(may_wait)
        if identity is None:
            return
        self._decided_in = os.getpid()
        if placement.place_in_group() is None:
            self._unconfirmed = identity
        if plan := opening.plan_if_chosen(self.plan, self._tree, identity):
            self._open(plan, placement.with_agreed_run_id(identity))

    def _identity(self, may_wait: bool) -> Identity | None:
        """None where the next step may know more."""
        try:
            identity = placement.find_identity()
            if identity is None and placement.is_worker():
                raise FlagprofError(_NO_RANK)
        except FlagprofError:
            if may_wait:
                return None
            raise
        if identity is None and may_wait and 0 not in self.plan.window:
            return None
        return identity or Identity()

    def _open(self, plan: Plan, identity: Identity) -> None:
        folder, manifest = open_rank(plan, identity, sys.argv)
        self._recorder = Recorder(folder, manifest, sys.executable, self._trainers, self.phases)
        for problem in self._early.problems:
            self._recorder.journal.problem(problem)
        if self.source:
            self._recorder.claim(self.source)
        if placement.is_worker():
            self._close_before_workers_exit()

    def _close_before_workers_exit(self) -> None:
        """A process that `multiprocessing` has forked runs its finalizers, but no `atexit` function."""
        from multiprocessing.util import Finalize

        Finalize(None, self.close, exitpriority=0)
