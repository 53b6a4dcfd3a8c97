"""The side of an external profiler that runs inside the trainer, and switches the program around it on and off."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from pathlib import Path

from flagprof.capture import gpu
from flagprof.capture.backends.base import Backend
from flagprof.capture.exits import ExitGuard, LastingExitGuard
from flagprof.config.tools import Tool
from flagprof.model.manifest import Capture, CaptureState, ToolRun


class ExternalBackend(Backend):
    """The program writes one trace for all the windows, which is counted once the program has ended."""

    def open_capture(self, name: str, steps_from_ring: int) -> Capture:
        if self.manifest.captures:
            return self.manifest.captures[-1]
        return super().open_capture(name, steps_from_ring)

    def state_after_window(self, stopped: bool) -> CaptureState:
        return CaptureState.FINISHING

    def control(self, what: str, call: Callable[[], object]) -> None:
        """Make a library call that may hang, and wait for it no longer than the time-out."""
        errors: list[Exception] = []
        cuda = gpu.cuda()
        device = cuda.current_device() if cuda else None

        def work() -> None:
            try:
                if device is not None:
                    cuda.set_device(device)
                call()
            except Exception as error:
                errors.append(error)

        thread = threading.Thread(target=work, name="flagprof-control", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # Python 3.12 starts no thread while it exits.
            work()
        else:
            thread.join(self.timeout_s)
        if thread.is_alive():
            raise TimeoutError(f"{what} did not return in {self.timeout_s:g} s")
        if errors:
            raise errors[0]

    @property
    def tool_run(self) -> ToolRun:
        assert self.manifest.tool
        return self.manifest.tool

    @property
    def timeout_s(self) -> float:
        """How long one call to start or stop may take."""
        if self.plan.tool is None:  # The user started the program, so the plan has none.
            return Tool.control_timeout_s
        return self.plan.tool.control_timeout_s


class WritingAtExitBackend(ExternalBackend):
    """For a program whose trace is written by the C exit handlers of the trainer's own process."""

    def exit_guard(self, save: Callable[[int | None], None]) -> ExitGuard:
        return LastingExitGuard(save)

    def leaving(self, signal: int | None) -> None:
        """Tell the shim that this process now writes the report, and must get no more signals."""
        if self.tool_run.leaving_file:
            with contextlib.suppress(OSError):
                Path(self.tool_run.leaving_file).write_text(str(signal or ""))
