"""rocprof-sys is switched on and off by a ROCTx range."""

from __future__ import annotations

from flagprof.capture import gpu
from flagprof.capture.backends.launcher import WINDOW_RANGE
from flagprof.capture.backends.rocm import RoctxBackend
from flagprof.model.manifest import Capture


class RocprofSysBackend(RoctxBackend):
    limits_threads = True

    def start(self, capture: Capture, first_step: bool) -> None:
        gpu.synchronize()
        self.control("roctxRangeStartA", self._open_window)

    def stop(self, capture: Capture, hurried: bool, final: bool) -> None:
        try:
            gpu.synchronize(hurried)
        finally:
            self.control("roctxRangeStop", self._close_window)

    def _open_window(self) -> None:
        self._window = self.roctx.start(WINDOW_RANGE)

    def _close_window(self) -> None:
        self.roctx.stop(self._window)
