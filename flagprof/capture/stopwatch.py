"""Divide the training thread's time among named parts, with no profiler."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from threading import get_ident
from time import perf_counter_ns, thread_time_ns
from typing import Protocol

from flagprof.model.parts import ACTIVITIES, BACKWARD, FORWARD, OTHER, PHASES

_ACTIVITIES = frozenset(ACTIVITIES)
_MAY_BE_FORWARD = (FORWARD, OTHER)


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
        """They are told of the parts inside a step."""
        self.part = OTHER
        self.forward_cpu_ns: int | None = None
        """The time that this thread has spent on a core in the step's forward passes."""
        self._timed = _ACTIVITIES
        self._times_phases = False
        self._is_compiling: Callable[[], bool] = bool  # The cheapest call that says no.
        self._thread: int | None = None
        self._open: list[str] = []
        self._in_step = False
        self._has_marked_forward = False
        self._totals_ns: dict[str, int] = {}
        self._since_ns = 0
        self._cpu_since_ns = 0
        self._other_cpu_ns = 0
        os.register_at_fork(after_in_child=self._stop)

    def time_phases(self) -> None:
        """From now on, phases are timed as well as activities."""
        self._timed = _ACTIVITIES.union(PHASES)
        self._times_phases = True
        # A clock would break the graph of a step that torch.compile traces.
        self._is_compiling = getattr(sys.modules.get("torch.compiler"), "is_compiling", bool)

    def begin(self, name: str) -> None:
        if name in self._timed and not self._is_compiling() and get_ident() == self._thread:
            self._open.append(name)
            if self.part in _ACTIVITIES and name not in _ACTIVITIES:
                return
            self._switch(name)
            if name == FORWARD:
                self._has_marked_forward |= self._in_step
            elif name == BACKWARD and self._in_step and not self._has_marked_forward:
                self._call_other_forward()

    def end(self, name: str) -> None:
        """Calls need not balance."""
        if name in self._timed and not self._is_compiling() and get_ident() == self._thread and name in self._open:
            self._open.reverse()
            self._open.remove(name)
            self._open.reverse()
            self._switch(self._innermost() if self._open else OTHER)

    def __call__(self, name: str) -> _Timed:
        return _Timed(self, name)

    def step_begins(self) -> dict[str, int]:
        """Returns the named parts of the time since the last step ended."""
        self._thread = get_ident()
        self._in_step = self._has_marked_forward = False
        before_ns = self._take_totals()
        for name in (FORWARD, BACKWARD):  # Outside a step these are of an evaluation that nobody has marked.
            before_ns.pop(name, None)
        self._in_step = True
        self.forward_cpu_ns = None
        self._other_cpu_ns = 0
        if self._times_phases:
            self._cpu_since_ns = thread_time_ns()
        return before_ns

    def step_ends(self) -> dict[str, int]:
        """Returns the named parts of the step."""
        inside_ns = self._take_totals()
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
            if self._in_step and self._times_phases:
                self._count_cpu_time(part)
            self.part = part

    def _close_part(self) -> None:
        now_ns = perf_counter_ns()
        self._totals_ns[self.part] = self._totals_ns.get(self.part, 0) + now_ns - self._since_ns
        self._since_ns = now_ns
        if self._in_step:
            for follower in self.followers:
                follower.part_ended(self.part)

    def _count_cpu_time(self, next_part: str) -> None:
        """This clock takes a system call, so it is read only around what may be a forward pass."""
        counted = (FORWARD,) if self._has_marked_forward else _MAY_BE_FORWARD
        if self.part not in counted and next_part not in counted:
            return
        now_ns = thread_time_ns()
        if self.part == FORWARD:
            self.forward_cpu_ns = (self.forward_cpu_ns or 0) + now_ns - self._cpu_since_ns
        elif self.part == OTHER:
            self._other_cpu_ns += now_ns - self._cpu_since_ns
        self._cpu_since_ns = now_ns

    def _call_other_forward(self) -> None:
        self._totals_ns[FORWARD] = self._totals_ns.get(FORWARD, 0) + self._totals_ns.pop(OTHER, 0)
        self.forward_cpu_ns = (self.forward_cpu_ns or 0) + self._other_cpu_ns
        self._other_cpu_ns = 0
        for follower in self.followers:
            follower.other_was_forward()

    def _take_totals(self) -> dict[str, int]:
        self._close_part()
        totals_ns = self._totals_ns
        self._totals_ns = {}
        totals_ns.pop(OTHER, None)
        return totals_ns


class _Timed:
    def __init__(self, stopwatch: Stopwatch, name: str) -> None:
        self._stopwatch = stopwatch
        self._name = name

    def __enter__(self) -> None:
        self._stopwatch.begin(self._name)

    def __exit__(self, *_: object) -> None:
        self._stopwatch.end(self._name)
