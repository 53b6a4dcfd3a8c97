"""nsys is switched on and off by an NVTX range."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from flagprof.capture import gpu
from flagprof.capture.backends.external import ExternalBackend
from flagprof.capture.backends.launcher import WINDOW_RANGE
from flagprof.model.manifest import Capture, CaptureState


class NsysBackend(ExternalBackend):
    is_reentrant = True
    records_calls = True
    _start_range: Callable[[str], Any]
    _end_range: Callable[[Any], None]

    def start(self, capture: Capture, first_step: bool) -> None:
        self._start_range, self._end_range = _nvtx()
        gpu.synchronize()
        self.control("starting nsys", self._open_window)

    def open_range(self, name: str) -> Any:
        return self._start_range(name)

    def close_range(self, handle: Any) -> None:
        self._end_range(handle)

    def stop(self, capture: Capture, hurried: bool, final: bool) -> None:
        try:
            gpu.synchronize(hurried)
        finally:
            self.control("stopping nsys", self._close_window)

    def _open_window(self) -> None:
        self._window = self._start_range(WINDOW_RANGE)

    def _close_window(self) -> None:
        self._end_range(self._window)


class OuterNsysBackend(NsysBackend):
    """Megatron's meaning of `profile`: signal an nsys that the user put around the job with cudaProfilerApi."""

    def state_after_window(self, stopped: bool) -> CaptureState:
        return CaptureState.ELSEWHERE

    def _open_window(self) -> None:
        super()._open_window()
        if gpu.cuda():
            gpu.cuda().profiler.start()

    def _close_window(self) -> None:
        if gpu.cuda():
            gpu.cuda().profiler.stop()
        super()._close_window()


def _nvtx() -> tuple[Callable[[str], Any], Callable[[Any], None]]:
    """The functions that start and end a range."""
    torch = sys.modules.get("torch")
    if torch and torch.version.cuda:
        return torch.cuda.nvtx.range_start, torch.cuda.nvtx.range_end
    try:
        import nvtx
    except ImportError:
        raise RuntimeError("this torch has no NVTX; install the nvtx package") from None
    return nvtx.start_range, nvtx.end_range
