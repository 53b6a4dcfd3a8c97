"""Divide the training thread's time among named parts, with no profiler."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from threading import get_ident
from time import perf_counter_ns, thread_time_ns
from typing import Protocol

from flagprof.model.parts import ACTIVITIES, BACKWARD, DATA, FORWARD, OTHER, PHASES

_ACTIVITIES = frozenset(ACTIVITIES)
_OUTSIDE_STEPS = frozenset((*ACTIVITIES, DATA))


class Follower(Protocol):
    """Measures something else over the same parts. Neither method may raise."""

    def part_ended(self, part: str) -> None: ...

    def other_was_forward(self) -> None:
        """The unnamed time so far in this step has turned out to be the forward pass."""


class Stopwatch:
    """Each moment goes to one part: the innermost activity, else the innermost phase.

    So a batch that the forward pass fetches counts as data, and an evaluation's forward pass as evaluation. Where a
    trainer marks no forward pass, that is the unnamed time before a backward pass.
    """

    def __init__(self) -> None:
        self.followers: Sequence[Follower] = ()
        """They are told of the parts of a step, and let go as it ends."""
        self.part = OTHER
        self.forward_cpu_ns: int | None = None
        """The time that this thread has spent on a core in the step's forward passes."""
        self._timed = _ACTIVITIES
        self._is_compiling: Callable[[], bool] = bool  # The cheapest call that says no.
        self._thread: int | None = None
        self._open: list[str] = []
        self._in_step = False
        self._forward: str | None = None
        """The part that holds the forward pass: FORWARD or OTHER. None until a pass has shown which."""
        self._totals_ns: dict[str, int] = {}
        self._since_ns = 0
        self._cpu_ns = 0
        """In that part. Its clock takes a system call, so it is read for no other."""
        self._cpu_since_ns = 0
        os.register_at_fork(after_in_child=self._stop)

    def time_phases(self) -> None:
        """From now on, phases are timed as well as activities."""
        self._timed = _ACTIVITIES.union(PHASES)
        # A clock would break the graph of a step that torch.compile traces.
        self._is_compiling = getattr(sys.modules.get("torch.compiler"), "is_compiling", bool)

    def begin(self, name: str) -> None:
        if name not in self._timed or self._is_compiling() or get_ident() != self._thread:
            return
        self._open.append(name)
        if self.part in _ACTIVITIES and name not in _ACTIVITIES:
            return
        if name == FORWARD and self._in_step and self._forward != FORWARD:
            self._forward = FORWARD
            self._cpu_ns = 0
        self._switch(name)
        if name == BACKWARD and self._in_step and self._forward != FORWARD:
            self._call_other_forward()

    def end(self, name: str) -> None:
        """Calls need not balance."""
        if name not in self._timed or self._is_compiling() or get_ident() != self._thread or name not in self._open:
            return
        if self._open[-1] == name:
            self._open.pop()
        else:
            self._open.remove(name)
        self._switch(self._innermost() if self._open else OTHER)

    def split(self) -> None:
        """Give the followers one more reading in the middle of a part."""
        if self.followers and get_ident() == self._thread:
            for follower in self.followers:
                follower.part_ended(self.part)

    def __call__(self, name: str) -> _Timed:
        return _Timed(self, name)

    def step_begins(self) -> dict[str, int]:
        """Returns the named parts of the time since the last step ended."""
        self._thread = get_ident()
        if self._open:
            self._close_part()
        before_ns = self._totals_ns
        if before_ns:  # Passes outside a step are those of an evaluation that nobody has marked.
            before_ns = {name: time_ns for name, time_ns in before_ns.items() if name in _OUTSIDE_STEPS}
        self._totals_ns = {}
        self._in_step = True
        self.forward_cpu_ns = None
        self._cpu_ns = 0
        if self.part == self._forward:
            self._cpu_since_ns = thread_time_ns()
        self._since_ns = perf_counter_ns()
        return before_ns

    def step_ends(self) -> dict[str, int]:
        """Returns the named parts of the step."""
        if self._open or self.followers:
            self._close_part()
        inside_ns = self._totals_ns
        inside_ns.pop(OTHER, None)
        if self._forward == FORWARD and FORWARD in inside_ns:
            self.forward_cpu_ns = self._cpu_ns
        self._totals_ns = {}
        self._in_step = False
        self.followers = ()
        if self._open:
            self._open = [name for name in self._open if name in _ACTIVITIES]
            self.part = self._innermost() if self._open else OTHER
        return inside_ns

    def _stop(self) -> None:
        self._thread = None

    def _innermost(self) -> str:
        activities = [name for name in self._open if name in _ACTIVITIES]
        return (activities or self._open)[-1]

    def _switch(self, part: str) -> None:
        if part != self.part:
            self._close_part()
            self.part = part
            if part == self._forward:
                self._cpu_since_ns = thread_time_ns()

    def _close_part(self) -> None:
        part = self.part
        now_ns = perf_counter_ns()
        self._totals_ns[part] = self._totals_ns.get(part, 0) + now_ns - self._since_ns
        self._since_ns = now_ns
        if part == self._forward:
            self._cpu_ns += thread_time_ns() - self._cpu_since_ns
        for follower in self.followers:
            follower.part_ended(part)

    def _call_other_forward(self) -> None:
        self._totals_ns[FORWARD] = self._totals_ns.get(FORWARD, 0) + self._totals_ns.pop(OTHER, 0)
        if self._forward == OTHER:
            self.forward_cpu_ns = self._cpu_ns
        self._forward = OTHER
        for follower in self.followers:
            follower.other_was_forward()


class _Timed:
    def __init__(self, stopwatch: Stopwatch, name: str) -> None:
        self._stopwatch = stopwatch
        self._name = name

    def __enter__(self) -> None:
        self._stopwatch.begin(self._name)

    def __exit__(self, *_: object) -> None:
        self._stopwatch.end(self._name)
