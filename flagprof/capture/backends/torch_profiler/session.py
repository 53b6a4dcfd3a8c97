"""What the torch backend asks of a vendor's profiler."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager

from flagprof.capture.accelerators import Accelerator
from flagprof.capture.disk import Disk
from flagprof.config.plan import Plan
from flagprof.model.manifest import Capture


class Session(ABC):
    """The profiler of one window. Only the thread that started it may stop it, unless it records all threads."""

    def __init__(
        self, plan: Plan, disk: Disk, device: Accelerator | None, as_ours: Callable[[], AbstractContextManager[None]]
    ) -> None:
        """`as_ours` goes around each call that starts or stops the profiler, to tell it from the trainer's own."""
        self._plan = plan
        self._disk = disk
        self.device = device
        """The one that is traced."""
        self._as_ours = as_ours

    @staticmethod
    def can_record_all_threads() -> bool:
        return False

    @abstractmethod
    def start(self, capture: Capture, all_threads: bool) -> None: ...

    @abstractmethod
    def stop(self, capture: Capture, hurried: bool, final: bool) -> None:
        """Stop and save. The arguments are those of `Backend.stop`."""

    @abstractmethod
    def discard(self) -> None:
        """Stop, without waiting for the device, and save nothing."""

    def mute(self) -> None:  # noqa: B027
        """Collect as little as possible until `discard`. Any thread may call this."""

    def forked(self) -> None:  # noqa: B027
        """This is a child of the process that started the session."""
