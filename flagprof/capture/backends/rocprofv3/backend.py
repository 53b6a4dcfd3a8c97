"""rocprofv3 is paused and resumed through ROCTx."""

from __future__ import annotations

from flagprof.capture import gpu
from flagprof.capture.backends.rocm import RoctxBackend
from flagprof.model.manifest import Capture


class Rocprofv3Backend(RoctxBackend):
    needed_function = "roctxProfilerPause"
    _paused = False

    def prepare(self) -> None:
        self._paused = self.tool_run.notes["starts_paused"]
        self._pause()

    def start(self, capture: Capture, first_step: bool) -> None:
        gpu.synchronize()
        self.control("roctxProfilerResume", self.roctx.resume)
        self._paused = False

    def stop(self, capture: Capture, hurried: bool, final: bool) -> None:
        try:
            gpu.synchronize(hurried)
        finally:
            self._pause()

    def _pause(self) -> None:
        if not self._paused:  # A second pause aborts the process.
            self._paused = True
            self.control("roctxProfilerPause", self.roctx.pause)
