"""Forward, backward, optimizer and data loading: as ranges inside a captured step, and for the stopwatch."""

from __future__ import annotations

import contextlib
import threading
from collections import Counter
from typing import Any, NamedTuple

from flagprof.capture.backends.base import Backend
from flagprof.capture.stopwatch import Stopwatch
from flagprof.config.selection import PHASE_PREFIX
from flagprof.model.collectives import MICROBATCH_NAME


class Microbatch(NamedTuple):
    number: int
    chunk: int
    """Which of this rank's virtual stages it passes through."""


class Phases:
    """Calls cost next to nothing outside a captured step, may nest, need not balance, and never raise."""

    _backend: Backend
    """Set as the first captured step begins."""

    def __init__(self, stopwatch: Stopwatch) -> None:
        self.stopwatch = stopwatch
        self._thread: int | None = None
        """The thread that runs the captured step. None outside one."""
        self._depth: Counter[str] = Counter()
        self._handles: dict[str, list[Any]] = {}
        """For each open phase, its range and then its microbatch's."""
        self.awaiting_backward: dict[int, Microbatch] = {}
        """This step's microbatches that have gone forward, by the `id` of their output."""

    @property
    def are_marked(self) -> bool:
        """Whether this thread is running a captured step."""
        return self._thread is not None and self._thread == threading.get_ident()

    def begin(self, name: str, microbatch: Microbatch | None = None) -> None:
        """Where phases of one name nest, only the outermost is marked."""
        self.stopwatch.begin(name)
        if not self.are_marked:
            return
        self._depth[name] += 1
        if self._depth[name] > 1:
            return
        handles = self._handles[name] = []
        with contextlib.suppress(Exception):  # The step's own marker reports a broken backend.
            handles.append(self._backend.open_range(PHASE_PREFIX + name))
            if microbatch:
                text = MICROBATCH_NAME.format(microbatch=microbatch.number, chunk=microbatch.chunk)
                handles.append(self._backend.open_range(text))

    def end(self, name: str) -> None:
        if self.are_marked and self._depth[name]:
            self._depth[name] -= 1
            if not self._depth[name]:
                self._close(name)
        self.stopwatch.end(name)

    def before_sync(self) -> None:
        """The host is about to wait for the GPU. Just before, it can be seen which of the two is behind."""
        self.stopwatch.split()

    def __call__(self, name: str, microbatch: Microbatch | None = None) -> _Phase:
        return _Phase(self, name, microbatch)

    def enable(self, backend: Backend) -> None:
        self._backend = backend
        self._thread = threading.get_ident()

    def disable(self) -> None:
        self._thread = None
        self._depth.clear()
        self.awaiting_backward.clear()
        for name in reversed(list(self._handles)):
            self._close(name)

    def _close(self, name: str) -> None:
        for handle in reversed(self._handles.pop(name, ())):
            with contextlib.suppress(Exception):
                self._backend.close_range(handle)


class _Phase:
    def __init__(self, phases: Phases, name: str, microbatch: Microbatch | None) -> None:
        self._phases = phases
        self._name = name
        self._microbatch = microbatch

    def __enter__(self) -> None:
        self._phases.begin(self._name, self._microbatch)

    def __exit__(self, *_: object) -> None:
        self._phases.end(self._name)
