"""torch.profiler itself, whose tracing library is Kineto. Most vendors plug their tracers into it."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flagprof.capture import gpu
from flagprof.capture.accelerators import CUDA, OTHER_VENDORS, Accelerator
from flagprof.capture.backends.torch_profiler.session import Session
from flagprof.model.manifest import Capture

_TEARDOWN = "TEARDOWN_CUPTI"
_MARGIN_S = 0.005  # Kineto drops records outside its window, and the GPU's clock is only close to the host's.
_RELEASE_CALLS = 3
_RELEASE_PAUSE_S = 0.02


def why_untraceable(device: Accelerator) -> str | None:
    """Asked for a device that it has no tracer for, torch.profiler may record the CPU alone and not say so."""
    torch = sys.modules["torch"]
    if device.vendor is CUDA or _activity_of(device) in torch.profiler.supported_activities():
        return None
    return (
        f"torch {torch.__version__} has no tracer for the trainer's {device.vendor.title}. "
        "Install the vendor's build of torch, and check it with `flagprof doctor`"
    )


def doubt_about(device: Accelerator) -> str | None:
    """torch claims a tracer for every device that a package has added."""
    if device.vendor in OTHER_VENDORS:
        return None
    return (
        f"flagprof does not know the trainer's {device.vendor.title}, and cannot tell if torch.profiler traces it. "
        "Steps without kernels will not be called complete. Check it with `flagprof doctor`."
    )


class KinetoSession(Session):
    _profile: Any = None

    @staticmethod
    def can_record_all_threads() -> bool:
        return _has_option("profile_all_threads")

    def start(self, capture: Capture, all_threads: bool) -> None:
        torch = sys.modules["torch"]
        activities = [torch.profiler.ProfilerActivity.CPU]
        options = {"profile_all_threads": True} if all_threads else {}
        if self.device:
            activities.append(_activity_of(self.device))
            if self.device.vendor is CUDA and torch.version.cuda and _has_option("enable_cuda_sync_events"):
                options["enable_cuda_sync_events"] = True
        # Operators are most of a trace, and half of the stall at its end.
        wants_operators = self._plan.shapes or self._plan.callstack or not capture.gpu
        scope = contextlib.nullcontext() if wants_operators else _ranges_only()
        gpu.synchronize()
        with self._driving(), scope:
            self._profile = torch.profiler.profile(
                activities=activities,
                record_shapes=self._plan.shapes,
                with_stack=self._plan.callstack,
                experimental_config=torch._C._profiler._ExperimentalConfig(**options),
            )
            self._profile.start()
        time.sleep(_MARGIN_S)

    def stop(self, capture: Capture, hurried: bool, final: bool) -> None:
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
                if why_keep_cupti:
                    until_saved.enter_context(_variable(_TEARDOWN, "0"))
                else:
                    until_saved.enter_context(_releasing_cupti())
                self._stop_profiler()
            if gpu.cuda():
                capture.notes["cupti"] = f"left attached: {why_keep_cupti}" if why_keep_cupti else "released"
            with self._disk.staging(f"{capture.name}.pt.trace.json") as path:
                _save(self._profile, path)

    def discard(self) -> None:
        self._stop_profiler()

    def mute(self) -> None:
        if gpu.cuda():
            with self._driving():
                self._profile.toggle_collection_dynamic(False, [sys.modules["torch"].profiler.ProfilerActivity.CUDA])

    def _stop_profiler(self) -> None:
        self._profile.profiler.use_device = None  # Or torch would synchronize again, with no bound.
        with self._driving():
            self._profile.stop()

    @contextlib.contextmanager
    def _driving(self) -> Iterator[None]:
        try:
            with self._as_ours():
                yield
        except Exception:
            # A profiler that is left on grows without end, and crashes the process at exit.
            if sys.modules["torch"].autograd._profiler_enabled():
                sys.modules["torch"].autograd._disable_profiler()
            raise


def _activity_of(device: Accelerator) -> Any:
    """It has the name of the device type, unless a package has added the device and given it no name."""
    activities = sys.modules["torch"].profiler.ProfilerActivity
    name = device.vendor.device_type.upper()
    return getattr(activities, name if hasattr(activities, name) else "PrivateUse1", None)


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
