"""torch.profiler, driven by hand so that its window is ours."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flagprof.capture import gpu
from flagprof.capture.backends.exclusive import ExclusiveBackend
from flagprof.capture.trainers import optimizers
from flagprof.model.manifest import Capture

_TEARDOWN = "TEARDOWN_CUPTI"
_MARGIN_S = 0.005  # Kineto drops records outside its window, and the GPU's clock is only close to the host's.
_RELEASE_CALLS = 3
_RELEASE_PAUSE_S = 0.02


class TorchBackend(ExclusiveBackend):
    is_reentrant = True
    records_calls = True
    _session: Any = None
    _has_started = False
    _owner: int | None = None
    """The one thread that the session records and that can stop it. None for a session over all threads."""
    _stranded: Any = None
    """A session whose window closed on another thread than its owner, and which waits for that one."""

    def prepare(self) -> None:
        super().prepare()
        os.register_at_fork(after_in_child=self._after_fork)

    def start(self, capture: Capture, first_step: bool) -> None:
        import torch

        self._stop_stranded()
        if self._stranded:
            raise RuntimeError("an earlier window could not be stopped")
        self.refuse_beside_torch_profiler()
        # A plain loop's first step begins where its optimizer is made, which need not be where it trains.
        on_main = threading.current_thread() is threading.main_thread()
        is_unsure = first_step and self.manifest.step_source == optimizers.TRAINER.source
        all_threads = (is_unsure or not on_main) and _has_option("profile_all_threads")
        if not on_main and not all_threads:
            raise RuntimeError(
                "the trainer steps outside the main thread, which needs a newer torch or another profiler"
            )
        activities = [torch.profiler.ProfilerActivity.CPU]
        options = {"profile_all_threads": True} if all_threads else {}
        if capture.gpu or (first_step and torch.cuda.is_available()):
            activities.append(torch.profiler.ProfilerActivity.CUDA)
            if torch.version.cuda and _has_option("enable_cuda_sync_events"):
                options["enable_cuda_sync_events"] = True
        # Operators are most of a trace, and half of the stall at its end.
        wants_operators = self.plan.shapes or self.plan.callstack or not capture.gpu
        scope = contextlib.nullcontext() if wants_operators else _ranges_only()
        gpu.synchronize()
        with self._as_ours(), scope:
            session = torch.profiler.profile(
                activities=activities,
                record_shapes=self.plan.shapes,
                with_stack=self.plan.callstack,
                experimental_config=torch._C._profiler._ExperimentalConfig(**options),
            )
            session.start()
        self._session = session
        self._has_started = True
        self._owner = None if all_threads else threading.get_ident()
        time.sleep(_MARGIN_S)

    def open_range(self, name: str) -> Any:
        """As `record_function` does, in a quarter of its time, and unseen by the trainer's dispatch modes."""
        return sys.modules["torch"]._C._autograd._record_function_with_args_enter(name)

    def close_range(self, handle: Any) -> None:
        sys.modules["torch"]._C._autograd._record_function_with_args_exit(handle)

    def stop(self, capture: Capture, hurried: bool, final: bool) -> None:
        session = self._session
        self._session = None
        if self._owner not in (None, threading.get_ident()):
            self._strand(session)
            raise RuntimeError("training left the main thread inside the window, and torch.profiler cannot follow it")
        why_keep_cupti: str | None = "the window ended early"
        with contextlib.ExitStack() as until_saved:
            try:
                gpu.synchronize(hurried)
                time.sleep(_MARGIN_S)
                if not final:
                    why_keep_cupti = _reason_to_keep_cupti()
            finally:
                if capture.gpu and _kineto_stopped_early():
                    capture.stopped_early = True
                session.profiler.use_device = None  # Or torch would synchronize again, with no bound.
                if why_keep_cupti:
                    until_saved.enter_context(_variable(_TEARDOWN, "0"))
                else:
                    until_saved.enter_context(_releasing_cupti())
                with self._as_ours():
                    session.stop()
            if capture.gpu:
                capture.notes["cupti"] = f"left attached: {why_keep_cupti}" if why_keep_cupti else "released"
            with self.disk.staging(f"{capture.name}.pt.trace.json") as path:
                _save(session, path)

    def leaving(self, signal: int | None) -> None:
        self._stop_stranded()  # A session that is still on would crash the process as it exits.

    def other_session_opens(self) -> None:
        self._stop_stranded()
        if self._stranded:  # Kineto's one session is the trainer's from now on, and stopping ours would crash.
            self._owner = None

    def _stop_stranded(self) -> None:
        if self._stranded and self._owner == threading.get_ident():
            session = self._stranded
            self._stranded = None
            session.profiler.use_device = None
            with self._as_ours():
                session.stop()

    def _strand(self, session: Any) -> None:
        self._stranded = session
        if gpu.cuda():  # Or it would go on collecting for the rest of the job.
            with self._as_ours():
                session.toggle_collection_dynamic(False, [sys.modules["torch"].profiler.ProfilerActivity.CUDA])

    @contextlib.contextmanager
    def _as_ours(self) -> Iterator[None]:
        self.driving_torch_profiler = True
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Advice on schedules, which we do not use.
                yield
        except Exception:
            # A profiler that is left on grows without end, and crashes the process at exit.
            if sys.modules["torch"].autograd._profiler_enabled():
                sys.modules["torch"].autograd._disable_profiler()
            raise
        finally:
            self.driving_torch_profiler = False

    def _after_fork(self) -> None:
        """A data loader forked inside the window would go on recording operators for as long as it lives."""
        if self._session or self._stranded:
            sys.modules["torch"].autograd._enable_record_function(False)
        if self._has_started:
            atexit.register(_skip_destructors)


def _has_option(name: str) -> bool:
    """Whether this torch's profiler is new enough for one of its experimental options."""
    try:
        sys.modules["torch"]._C._profiler._ExperimentalConfig(**{name: True})
    except TypeError:
        return False
    return True


def _kineto_stopped_early() -> bool:
    """Older releases of torch cannot be asked, and say it in the trace's log."""
    ask = getattr(sys.modules["torch"].autograd, "_is_kineto_stopped", None)
    return bool(ask and ask())


def _save(session: Any, path: Path) -> None:
    try:
        session.export_chrome_trace(str(path))  # Kineto renames the file into place, and keeps quiet if it cannot.
        if not path.exists():
            raise OSError(f"torch.profiler wrote no trace; is {path.parent.parent} full?")
    finally:
        session.profiler.kineto_results = None  # Or it would hold its memory until some later step's collection.


def _skip_destructors() -> None:
    """Kineto's destructors wait for a thread that a forked child lacks. So C's `exit` there flushes and leaves."""
    import ctypes

    with contextlib.suppress(AttributeError):  # Only glibc has on_exit.
        libc = ctypes.CDLL(None)
        libc.on_exit(libc._exit, None)
        libc["__cxa_atexit"](libc.fflush, None, None)


@contextlib.contextmanager
def _ranges_only() -> Iterator[None]:
    """torch.profiler has no option for the scopes that the function beneath it takes."""
    torch = sys.modules["torch"]
    enable = torch.autograd.profiler._enable_profiler
    scopes = {torch._C._profiler.RecordScope.USER_SCOPE}
    torch.autograd.profiler._enable_profiler = functools.partial(enable, scopes=scopes)
    try:
        yield
    finally:
        torch.autograd.profiler._enable_profiler = enable


def _reason_to_keep_cupti() -> str | None:
    """CUPTI slows every launch for as long as it is attached, so it is released wherever that is safe."""
    if not gpu.cuda() or sys.modules["torch"].version.hip:
        return "this runtime has no CUPTI to release"
    if _TEARDOWN in os.environ:
        if os.environ[_TEARDOWN] == "1":
            return None
        return f"{_TEARDOWN} is set to keep it"
    if gpu.uses_graphs():
        return "CUDA graphs are in use, and releasing it can crash them"
    return None


@contextlib.contextmanager
def _releasing_cupti() -> Iterator[None]:
    """Kineto releases CUPTI from a thread that waits for the next CUDA call, so make that call while the GPU is idle.

    The thread then reads the variable once more, and attaches CUPTI again unless it is still 1.
    """
    with _variable(_TEARDOWN, "1"):
        try:
            yield
        finally:
            for _ in range(_RELEASE_CALLS):
                gpu.synchronize()
                time.sleep(_RELEASE_PAUSE_S)


@contextlib.contextmanager
def _variable(name: str, value: str) -> Iterator[None]:
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before
