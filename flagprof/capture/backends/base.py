"""What the recorder asks of a backend. Every call comes from a thread of the trainer's."""

from __future__ import annotations

import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from flagprof import plugins
from flagprof.capture.accelerators import Accelerator
from flagprof.capture.counting import Counters
from flagprof.capture.disk import Disk
from flagprof.capture.exits import ExitGuard
from flagprof.config import profilers
from flagprof.errors import FlagprofError
from flagprof.model.manifest import Capture, CaptureState, Manifest
from flagprof.model.records import StepRecord


class Backend(ABC):
    """The defaults suit a profiler inside the trainer, which saves one trace at the end of each window."""

    has_ranges = True
    """False where `open_range` records nothing, so that collectives need not be labelled."""
    is_reentrant = False
    """A range may open and close inside any of its own calls, and between steps. Garbage collections need that."""
    records_calls = False
    """The trace has the calls into the GPU's runtime, so the lines that make the blocking ones are worth marking."""
    limits_threads = False
    """The profiler keeps track of every thread that was ever started, and has room for only so many."""

    def __init__(self, manifest: Manifest, disk: Disk, make_way: Callable[[], None]) -> None:
        """Runs before the trainer's first line, so it imports nothing. `make_way` ends the window early."""
        self.plan = manifest.plan
        self.manifest = manifest
        self.disk = disk
        self.make_way = make_way

    def trace_file(self, capture: Capture, suffix: str) -> AbstractContextManager[Path]:
        """Yields a path to save the capture's trace to. The file then goes to the rank's folder, off this thread."""
        return self.disk.staging(f"{capture.name}.trace{suffix}")

    # These drive the profiler, and may raise: the failure is recorded, and training goes on.

    def prepare(self) -> None:  # noqa: B027
        """Called once, as the recorder is made."""

    def training_begins(self, python: str) -> None:  # noqa: B027
        """The first step is about to run. `python` has flagprof's dependencies."""

    @abstractmethod
    def start(self, capture: Capture, first_step: bool) -> None:
        """Begin to trace. `first_step` means that the trainer may not have touched its GPU yet."""

    @abstractmethod
    def open_range(self, name: str) -> Any:
        """Begin a named range, and return what `close_range` needs."""

    @abstractmethod
    def close_range(self, handle: Any) -> None:
        """End the range for which `open_range` returned `handle`."""

    def step_ended(self, record: StepRecord | None) -> None:  # noqa: B027
        """The range of a traced step has closed. A step that did not finish has no record."""

    @abstractmethod
    def stop(self, capture: Capture, hurried: bool, final: bool) -> None:
        """Stop tracing and save. `hurried`: the GPU may never finish. `final`: leave the tracer as it is."""

    def start_ring(self) -> bool:
        """Trace all the time and keep the last few steps, for a capture that begins in the past. False if it cannot."""
        return False

    def stop_ring(self, hurried: bool) -> None:  # noqa: B027
        """Undo a `start_ring` that returned True."""

    def finish(self) -> subprocess.Popen[bytes] | None:
        """Nothing more will be traced. Returns a process of the backend's that is to be waited for."""
        return None

    def leaving(self, signal: int | None) -> None:  # noqa: B027
        """The process is about to end, by this signal or by exiting."""

    # These keep the books of a capture, and must not raise.

    def problem_with(self, device: Accelerator) -> str | None:
        """What the user should hear before a window on a device that is not CUDA's. A plugin may be made for it."""
        if self.plan.profiler not in profilers.built_in():
            return None
        return f"{self.plan.profiler} cannot trace the trainer's {device.vendor.title}. Set profiler: torch."

    def exit_guard(self, save: Callable[[int | None], None]) -> ExitGuard:
        """What protects the trace from a signal or `os._exit`."""
        return ExitGuard(save)

    def open_capture(self, name: str, steps_from_ring: int) -> Capture:
        """The manifest's entry for the window that is about to open."""
        capture = Capture(name, steps_from_ring=steps_from_ring)
        self.manifest.captures.append(capture)
        return capture

    def state_after_window(self, stopped: bool) -> CaptureState:
        """`stopped` means that both `start` and `stop` have returned."""
        return CaptureState.SAVED if stopped else CaptureState.LOST

    def have_counted(self, capture: Capture, counters: Counters) -> None:
        """See to it that the kernels of a closed window are counted."""
        if capture.state is CaptureState.SAVED:
            counters.count(capture)


class _Unavailable(Backend):
    """Stands for a backend that could not be made. Its steps are recorded, and its windows fail with the reason."""

    error: Exception

    def prepare(self) -> None:
        if isinstance(self.error, FlagprofError):  # The recorder puts the message into a sentence of its own.
            raise RuntimeError(str(self.error).removesuffix("."))
        raise self.error

    def start(self, capture: Capture, first_step: bool) -> None:
        raise RuntimeError(f"{self.plan.profiler} could not be prepared")

    def open_range(self, name: str) -> None:
        """It never starts, so nothing is marked."""

    def close_range(self, handle: Any) -> None:
        """It never starts, so nothing is marked."""

    def stop(self, capture: Capture, hurried: bool, final: bool) -> None:
        """It never starts, so nothing is saved."""


def make_backend(manifest: Manifest, disk: Disk, make_way: Callable[[], None]) -> Backend:
    """The planned profiler's backend. This never raises, although a plugin may be broken or missing in this Python."""
    try:
        profiler = profilers.find_planned(manifest.plan.profiler)
        backend: Backend = plugins.load_class(profiler.backend, Backend)(manifest, disk, make_way)
    except Exception as error:
        unavailable = _Unavailable(manifest, disk, make_way)
        unavailable.error = error
        return unavailable
    return backend
