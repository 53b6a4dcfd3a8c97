"""Forward, backward, optimizer and data loading, as ranges inside a captured step."""

from __future__ import annotations

import contextlib
import threading
from collections import Counter
from typing import Any

from flagprof.capture.backends.base import Backend
from flagprof.config.selection import PHASE_PREFIX


class Phases:
    """Calls cost next to nothing outside a captured step, may nest, need not balance, and never raise."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._thread: int | None = None
        """The thread that runs the captured step. None outside one."""
        self._depth: Counter[str] = Counter()
        self._handles: dict[str, Any] = {}

    def begin(self, name: str) -> None:
        if self._thread and self._thread == threading.get_ident():
            self._depth[name] += 1
            if self._depth[name] == 1:
                with contextlib.suppress(Exception):  # The step's own marker reports a broken backend.
                    self._handles[name] = self._backend.open_range(PHASE_PREFIX + name)

    def end(self, name: str) -> None:
        if self._thread and self._thread == threading.get_ident() and self._depth[name]:
            self._depth[name] -= 1
            if not self._depth[name]:
                self._close(name)

    def __call__(self, name: str) -> _Phase:
        return _Phase(self, name)

    def enable(self) -> None:
        self._thread = threading.get_ident()

    def disable(self) -> None:
        self._thread = None
        self._depth.clear()
        for name in reversed(list(self._handles)):
            self._close(name)

    def _close(self, name: str) -> None:
        with contextlib.suppress(Exception):
            self._backend.close_range(self._handles.pop(name))


class _Phase:
    def __init__(self, phases: Phases, name: str) -> None:
        self._phases = phases
        self._name = name

    def __enter__(self) -> None:
        self._phases.begin(self._name)

    def __exit__(self, *_: object) -> None:
        self._phases.end(self._name)
