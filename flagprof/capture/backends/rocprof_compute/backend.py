"""rocprof-compute cannot be switched. Its backend only sees to it that the trainer leaves through C's `exit`."""

from __future__ import annotations

from typing import Any

from flagprof.capture.backends.external import WritingAtExitBackend
from flagprof.model.manifest import Capture, CaptureState


class RocprofComputeBackend(WritingAtExitBackend):
    has_ranges = False

    def start(self, capture: Capture, first_step: bool) -> None:
        """It is always on."""

    def open_range(self, name: str) -> None:
        """It records no ranges."""

    def close_range(self, handle: Any) -> None:
        """It records no ranges."""

    def stop(self, capture: Capture, hurried: bool, final: bool) -> None:
        """It is always on."""

    def state_after_window(self, stopped: bool) -> CaptureState:
        return CaptureState.COUNTERS
