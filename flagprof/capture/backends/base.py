"""What the recorder asks of a backend. Every call comes from a thread of the trainer's, and any of them may raise."""

from __future__ import annotations

import contextlib
import subprocess
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from flagprof.capture.disk import Disk
from flagprof.capture.patching import after_import, observe
from flagprof.model.manifest import Capture, CaptureState, Manifest
from flagprof.model.records import StepRecord


class Backend(ABC):
    state_after_stop: ClassVar[CaptureState] = CaptureState.SAVED
    """With anything but `saved`, another program writes one trace for all the windows."""
    writes_at_exit: ClassVar[bool] = False
    """The trace is written by this process's C exit handlers."""
    counts_itself: ClassVar[bool] = False
    """It writes the counts and the digest, as the steps go by."""
    can_ring: ClassVar[bool] = False
    """It can trace all the time and keep the last few steps, so that a capture may begin in the past."""

    def __init__(self, manifest: Manifest, disk: Disk, make_way: Callable[[], None]) -> None:
        """Runs before the trainer's first line, so it imports nothing. `make_way` ends the window early."""
        self.plan = manifest.plan
        self.manifest = manifest
        self.disk = disk
        self.make_way = make_way
        self.driving_torch_profiler = False
        self._other_sessions: weakref.WeakSet[Any] = weakref.WeakSet()

    def prepare(self) -> None:  # noqa: B027
        """Called once, as the recorder is made."""

    @abstractmethod
    def start(self, capture: Capture, first_step: bool) -> None:
        """Begin to trace. `first_step` means that the trainer may not have touched its GPU yet."""

    @abstractmethod
    def open_range(self, name: str) -> Any:
        """Begin a named range, and return what `close_range` needs."""

    @abstractmethod
    def close_range(self, handle: Any) -> None: ...

    @abstractmethod
    def stop(self, capture: Capture, hurried: bool, final: bool) -> None:
        """Stop tracing and save. `hurried`: the GPU may never finish. `final`: leave the tracer as it is."""

    def leaving(self, signal: int | None) -> None:  # noqa: B027
        """The process is about to end, by this signal or by exiting."""

    def other_session_opens(self) -> None:  # noqa: B027
        """The trainer is starting a torch.profiler of its own, and the window has been ended."""

    def training_begins(self, python: str) -> None:  # noqa: B027
        """The first step is about to run. `python` has flagprof's dependencies."""

    def step_ended(self, record: StepRecord | None) -> None:  # noqa: B027
        """After the range of a traced step has closed. There is no record of one that did not finish."""

    def start_ring(self) -> None:
        raise NotImplementedError

    def switch_off(self, hurried: bool) -> object:
        """End the ring."""
        raise NotImplementedError

    def finish(self) -> subprocess.Popen[bytes] | None:
        """Nothing more will be traced. Returns a process of the backend's that is to be waited for."""
        return None

    def yield_to_torch_profiler(self) -> None:
        """Kineto has one session, and CUPTI one client. A second, even to warm up, can crash the first."""

        def opening(session: Any) -> None:
            if not self.driving_torch_profiler:
                self.make_way()
                with contextlib.suppress(Exception):
                    self.other_session_opens()
                self._other_sessions.add(session)

        def watch(module: Any) -> None:
            observe(module.profile, "_prepare_trace", before=opening)
            observe(module.profile, "__exit__", before=self._other_sessions.discard)

        after_import("torch.autograd.profiler", watch)

    def refuse_beside_torch_profiler(self) -> None:
        import torch

        if self._other_sessions or torch.autograd._profiler_enabled():
            raise RuntimeError("the trainer's own torch.profiler is running, and two cannot. Turn that one off")
