"""`torch_npu.profiler`, which has torch.profiler's interface and none of its code.

It logs its errors in place of raising them, so each call is judged by what it leaves behind. Only raw data is
collected here. Parsing it takes minutes, and is left to the counting process.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import threading
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from flagprof.capture import gpu
from flagprof.capture.annotations.replacements import Replacement
from flagprof.capture.backends.torch_profiler.session import Session
from flagprof.model.manifest import Capture
from flagprof.store import ascend as ascend_format

_VARIABLES_OF_MSPROF = ("PROFILER_SAMPLECONFIG", "PROFILING_MODE")
"""With either, torch_npu's profiler leaves the device to the msprof command, and does nothing."""
_SEE_LOG = "Its reason is in the trainer's standard output"


def why_untraceable() -> str | None:
    for name in _VARIABLES_OF_MSPROF:
        if os.environ.get(name):
            return f"torch_npu's profiler records nothing while {name} is set. Unset it, and do not run under msprof"
    return None


def why_unparsable() -> str | None:
    if shutil.which("msprof"):
        return None
    return (
        "msprof is not on the PATH, so Ascend's recordings will be kept but not parsed. "
        "Source CANN's set_env.sh before the job, or parse them later as `flagprof steps` will show."
    )


def has_replaced_torch_profiler() -> bool:
    """`transfer_to_npu` also changes the constants that torch's own profiler goes by."""
    return "torch_npu.contrib.transfer_to_npu" in sys.modules


class AscendSession(Session):
    _profile: Any = None
    _place: Path
    """Where the profiler makes its `*_ascend_pt` folder."""

    def start(self, capture: Capture, all_threads: bool) -> None:
        gpu.synchronize()
        self._place = self._disk.staging_place()
        try:
            with self._as_ours(), _output_settings_restored():
                self._profile = self._make_profile(capture)
                self._profile.start()
            is_on = sys.modules["torch"].autograd._profiler_enabled()
            if not (is_on and capture.name in ascend_format.recordings_in(self._place)):
                raise RuntimeError(f"torch_npu's profiler did not start. {_SEE_LOG}")
        except BaseException:
            self.discard()
            raise
        capture.notes[ascend_format.PYTHON_NOTE] = sys.executable

    def stop(self, capture: Capture, hurried: bool, final: bool) -> None:
        try:
            gpu.synchronize(hurried)
        finally:
            self._stop_profiler()
            recording = ascend_format.recordings_in(self._place).get(capture.name)
            is_finished = recording is not None and any(recording.glob("profiler_info*.json"))
            if recording:
                self._disk.bring_in(recording)
        if not is_finished:
            raise RuntimeError(f"torch_npu's profiler did not finish its recording. {_SEE_LOG}")

    def discard(self) -> None:
        if self._profile:
            self._stop_profiler()
        self._disk.give_up(self._place)

    def forked(self) -> None:
        self._profile.stopped = True  # Or its destructor would finish the parent's recording from here.

    def _make_profile(self, capture: Capture) -> Any:
        """It has no schedule, since with one it would mark steps of its own."""
        profiler = import_module("torch_npu.profiler")
        return profiler.profile(
            activities=[profiler.ProfilerActivity.CPU, profiler.ProfilerActivity.NPU],
            on_trace_ready=profiler.tensorboard_trace_handler(str(self._place), capture.name, analyse_flag=False),
            record_shapes=self._plan.shapes,
            with_stack=self._plan.callstack,
            # Level1 has the launches and the collectives. Core counters would come with it, and slow the kernels.
            experimental_config=profiler._ExperimentalConfig(
                profiler_level=profiler.ProfilerLevel.Level1, aic_metrics=profiler.AiCMetrics.AiCoreNone
            ),
        )

    def _stop_profiler(self) -> None:
        with self._as_ours(), _without_synchronize():
            self._profile.stop()
        self._profile.stopped = True  # After an error its destructor would try again, and might stop a later session.


@contextlib.contextmanager
def _output_settings_restored() -> Iterator[None]:
    """A process has one output folder, which each new handler sets. The trainer may have made a handler for later."""
    settings = vars(import_module("torch_npu.profiler.profiler").ProfPathCreator())
    before = {name: value for name, value in settings.items() if name != "is_prof_inited"}
    try:
        yield
    finally:
        settings.update(before)


@contextlib.contextmanager
def _without_synchronize() -> Iterator[None]:
    """Newer releases wait for the device as they stop, with no bound, and stay on if the device has failed."""
    npu = sys.modules["torch"].npu
    real = npu.synchronize
    stopping = threading.get_ident()

    def synchronize(*args: Any, **kwargs: Any) -> None:
        if threading.get_ident() != stopping:
            real(*args, **kwargs)

    replacement = Replacement(npu, "synchronize", synchronize)
    replacement.put()
    try:
        yield
    finally:
        replacement.take_away()
