"""What the backends share that cannot run beside a torch.profiler of the trainer's own."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable
from typing import Any

from flagprof.capture.backends.base import Backend
from flagprof.capture.disk import Disk
from flagprof.capture.patching import after_import, observe
from flagprof.model.manifest import Manifest


class ExclusiveBackend(Backend):
    """Kineto and torch_npu have one session, and CUPTI one client. A second, even to warm up, can crash the first."""

    def __init__(self, manifest: Manifest, disk: Disk, make_way: Callable[[], None]) -> None:
        super().__init__(manifest, disk, make_way)
        self.driving_torch_profiler = False
        """True while the backend itself calls torch.profiler."""
        self._other_sessions: weakref.WeakSet[Any] = weakref.WeakSet()

    def prepare(self) -> None:
        def opening(session: Any) -> None:
            if not self.driving_torch_profiler:
                self.make_way()
                with contextlib.suppress(Exception):
                    self.other_session_opens()
                self._other_sessions.add(session)

        def watch(module: Any) -> None:
            observe(module.profile, "_prepare_trace", before=opening)
            observe(module.profile, "__exit__", before=self._other_sessions.discard)

        def watch_ascend(module: Any) -> None:
            observe(module._ProfInterface, "init_trace", before=opening)
            observe(module._ProfInterface, "finalize_trace", before=self._other_sessions.discard)

        after_import("torch.autograd.profiler", watch)
        after_import("torch_npu.profiler.profiler_interface", watch_ascend)

    def other_session_opens(self) -> None:
        """The trainer is starting a torch.profiler of its own, and the window has been ended."""

    def refuse_beside_torch_profiler(self) -> None:
        import torch

        if self._other_sessions or torch.autograd._profiler_enabled():
            raise RuntimeError("the trainer's own torch.profiler is running, and two cannot. Turn that one off")
