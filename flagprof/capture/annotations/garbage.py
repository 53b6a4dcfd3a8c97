"""Put a range around each of Python's garbage collections."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable
from types import CodeType, TracebackType
from typing import Any

from flagprof.capture.annotations.ranges import Ranges
from flagprof.capture.annotations.replacements import Replacement
from flagprof.capture.patching import hide_from_compiler
from flagprof.model.annotations import COLLECTION_NAME


class Collections:
    """While it is on, Python calls it before and after each collection, on the thread that collects.

    A signal that arrives meanwhile has its handler run inside that call, where Python drops whatever is raised.
    So the handler's exception, such as KeyboardInterrupt, is kept for `take_interruption`.
    """

    def __init__(self, ranges: Ranges) -> None:
        self._ranges = ranges
        self._token: object = None
        """Python runs one collection at a time."""
        self._callback: Callable[..., None] = self._mark
        self._hook: Replacement | None = None
        self._interruption: BaseException | None = None

    def turn_on(self) -> None:
        if not self._hook:
            if "torch._C" in sys.modules:
                self._callback = hide_from_compiler(self._mark)
            self._hook = Replacement(sys, "unraisablehook", self._keeping_interruptions(sys.unraisablehook))
            self._hook.put()
            gc.callbacks.append(self._callback)

    def turn_off(self) -> None:
        if self._callback in gc.callbacks:
            gc.callbacks.remove(self._callback)
        if self._hook:
            self._hook.take_away()
            self._hook = None

    def take_interruption(self) -> BaseException | None:
        interruption = self._interruption
        self._interruption = None
        return interruption

    def _mark(self, phase: str, info: dict[str, int]) -> None:
        if phase == "start":
            self._token = self._ranges.open(COLLECTION_NAME.format(generation=info["generation"]))
        else:
            self._ranges.close(self._token)

    def _keeping_interruptions(self, real_hook: Callable[[Any], object]) -> Callable[[Any], None]:
        def hook(dropped: Any) -> None:
            if _passed_through(dropped.exc_traceback, self._mark.__code__):
                self._interruption = dropped.exc_value
                self._ranges.close(self._token)
            else:
                real_hook(dropped)

        return hook


def _passed_through(traceback: TracebackType | None, code: CodeType) -> bool:
    while traceback and traceback.tb_frame.f_code is not code:
        traceback = traceback.tb_next
    return traceback is not None
