"""torch.profiler, or the vendor's in its place, driven by hand so that its window is ours."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any

from flagprof.capture import accelerators
from flagprof.capture.accelerators import ASCEND, CUDA, Accelerator
from flagprof.capture.backends.exclusive import ExclusiveBackend
from flagprof.capture.backends.torch_profiler import ascend, kineto
from flagprof.capture.backends.torch_profiler.session import Session
from flagprof.capture.trainers import optimizers
from flagprof.model.manifest import Capture

_START_LATER = "Set profile_step_start to a step after the trainer's first use of it"


class TorchBackend(ExclusiveBackend):
    is_reentrant = True
    records_calls = True
    _session: Session | None = None
    _has_started = False
    _owner: int | None = None
    """The one thread that the session records and that can stop it. None for a session over all threads."""
    _stranded: Session | None = None
    """A session whose window closed on another thread than its owner, and which waits for that one."""

    def prepare(self) -> None:
        super().prepare()
        os.register_at_fork(after_in_child=self._after_fork)

    def problem_with(self, device: Accelerator) -> str | None:
        if why := _why_untraceable(device):
            return f"No window will be traced: {why}."
        if device.vendor is ASCEND:
            return ascend.why_unparsable()
        return kineto.doubt_about(device)

    def start(self, capture: Capture, first_step: bool) -> None:
        self._stop_stranded()
        if self._stranded:
            raise RuntimeError("an earlier window could not be stopped")
        self.refuse_beside_torch_profiler()
        session = self._make_session(first_step)
        # A plain loop's first step begins where its optimizer is made, which need not be where it trains.
        on_main = threading.current_thread() is threading.main_thread()
        is_unsure = first_step and self.manifest.step_source == optimizers.TRAINER.source
        all_threads = (is_unsure or not on_main) and session.can_record_all_threads()
        if not on_main and not all_threads:
            if isinstance(session, ascend.AscendSession):
                raise RuntimeError("the trainer steps outside the main thread, where Ascend's profiler cannot follow")
            raise RuntimeError(
                "the trainer steps outside the main thread, which needs a newer torch or another profiler"
            )
        session.start(capture, all_threads)
        self._session = session
        self._has_started = True
        self._owner = None if all_threads else threading.get_ident()

    def open_range(self, name: str) -> Any:
        """As `record_function` does, in a quarter of its time, and unseen by the trainer's dispatch modes."""
        return sys.modules["torch"]._C._autograd._record_function_with_args_enter(name)

    def close_range(self, handle: Any) -> None:
        sys.modules["torch"]._C._autograd._record_function_with_args_exit(handle)

    def stop(self, capture: Capture, hurried: bool, final: bool) -> None:
        session = self._session
        assert session
        self._session = None
        if self._owner not in (None, threading.get_ident()):
            self._stranded = session
            session.mute()  # Or it would go on collecting for the rest of the job.
            raise RuntimeError("training left the main thread inside the window, and torch.profiler cannot follow it")
        session.stop(capture, hurried, final)
        device = accelerators.in_use()
        if device and device.vendor is not CUDA and not session.device:
            raise RuntimeError(f"the {device.vendor.title} was not in use when the window opened. {_START_LATER}")

    def leaving(self, signal: int | None) -> None:
        self._stop_stranded()  # A session that is still on would crash the process as it exits.

    def other_session_opens(self) -> None:
        self._stop_stranded()
        if self._stranded:  # Kineto's one session is the trainer's from now on, and stopping ours would crash.
            self._owner = None

    def _make_session(self, first_step: bool) -> Session:
        device = accelerators.available() if first_step else accelerators.in_use()
        if device and not device.is_in_use() and (device.vendor is ASCEND or _why_untraceable(device)):
            # The job may be a CPU's. And Ascend's profiler would take the first NPU, whichever is the rank's own.
            device = None
        if device and (why := _why_untraceable(device)):
            raise RuntimeError(why)
        if device and device.vendor is ASCEND:
            return ascend.AscendSession(self.plan, self.disk, device, self._as_ours)
        if ascend.has_replaced_torch_profiler():
            raise RuntimeError(f"the {ASCEND.title} is not in use yet. {_START_LATER}")
        return kineto.KinetoSession(self.plan, self.disk, device, self._as_ours)

    def _stop_stranded(self) -> None:
        if self._stranded and self._owner == threading.get_ident():
            session = self._stranded
            self._stranded = None
            session.discard()

    @contextlib.contextmanager
    def _as_ours(self) -> Iterator[None]:
        self.driving_torch_profiler = True
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Advice on schedules, which we do not use.
                yield
        finally:
            self.driving_torch_profiler = False

    def _after_fork(self) -> None:
        """A data loader forked inside the window would go on recording operators for as long as it lives."""
        if session := self._session or self._stranded:
            sys.modules["torch"].autograd._enable_record_function(False)
            session.forked()
        if self._has_started:
            atexit.register(_skip_destructors)


def _why_untraceable(device: Accelerator) -> str | None:
    if device.vendor is ASCEND:
        return ascend.why_untraceable()
    return kineto.why_untraceable(device)


def _skip_destructors() -> None:
    """Kineto's destructors wait for a thread that a forked child lacks. So C's `exit` there flushes and leaves."""
    import ctypes

    with contextlib.suppress(AttributeError):  # Only glibc has on_exit.
        libc = ctypes.CDLL(None)
        libc.on_exit(libc._exit, None)
        libc["__cxa_atexit"](libc.fflush, None, None)
