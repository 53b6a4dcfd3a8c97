"""Nsight Systems. The window is an NVTX capture range, which works with or without a CUDA context."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from typing import Any

from flagprof.capture import gpu
from flagprof.capture.backends.external import WINDOW_RANGE, ExternalBackend, Launch, Setting
from flagprof.errors import FlagprofError
from flagprof.model.manifest import Capture, CaptureState

# Each with its short form. The user's own argument takes its place.
_DEFAULTS = {
    "--trace=cuda,nvtx": "-t",
    "--sample=none": "-s",
    "--cpuctxsw=none": "",
    "--wait=primary": "",
    "--cuda-graph-trace=node": "",  # Or a replay is one opaque row with no kernels.
    "--discard-environment=true": "",
}


class NsysBackend(ExternalBackend):
    help_arguments = ("profile", "--help")
    required_options = ("--capture-range-end", "--nvtx-capture", "--kill")
    usual_folder = "/usr/local/cuda/bin"
    _start: Callable[[str], Any]
    _end: Callable[[Any], None]

    @classmethod
    def launch(cls, setting: Setting) -> Launch:
        tool, output = setting.tool, setting.folder / "nsys"
        if (traced := re.search(r"(?:^| )(?:-t|--trace)[= ](\S+)", " ".join(tool.arguments))) and "nvtx" not in traced[
            1
        ]:
            raise FlagprofError(f"nsys_args traces only {traced[1]}, but the window is an NVTX range. Add nvtx.")
        defaults = [
            default
            for default, short in _DEFAULTS.items()
            if setting.offers(option := default.partition("=")[0]) and not tool.has(option, short)
        ]
        window = [
            "--capture-range=nvtx",
            f"--nvtx-capture={WINDOW_RANGE}",
            f"--capture-range-end={'repeat' if setting.plan.repeats else 'stop'}",
            "--kill=none",
        ]
        report = str(output / f"rank{setting.identity.rank}").replace("%", "%%")
        command = [setting.binary, "profile", *defaults, *window, f"--output={report}", *tool.arguments]
        return Launch(command, output, env={"NSYS_NVTX_PROFILER_REGISTER_ONLY": "0"})

    def start(self, capture: Capture, first_step: bool) -> None:
        self._start, self._end = _nvtx()
        gpu.synchronize()
        self.control("starting nsys", self._open_window)

    def open_range(self, name: str) -> Any:
        return self._start(name)

    def close_range(self, handle: Any) -> None:
        self._end(handle)

    def stop(self, capture: Capture, hurried: bool, final: bool) -> None:
        try:
            gpu.synchronize(hurried)
        finally:
            self.control("stopping nsys", self._close_window)

    def _open_window(self) -> None:
        self._window = self._start(WINDOW_RANGE)

    def _close_window(self) -> None:
        self._end(self._window)


class OuterNsysBackend(NsysBackend):
    """Megatron's meaning of `profile`: signal an nsys that the user put around the job with cudaProfilerApi."""

    state_after_stop = CaptureState.ELSEWHERE

    def _open_window(self) -> None:
        super()._open_window()
        if gpu.cuda():
            gpu.cuda().profiler.start()

    def _close_window(self) -> None:
        if gpu.cuda():
            gpu.cuda().profiler.stop()
        super()._close_window()


def _nvtx() -> tuple[Callable[[str], Any], Callable[[Any], None]]:
    torch = sys.modules.get("torch")
    if torch and torch.version.cuda:
        return torch.cuda.nvtx.range_start, torch.cuda.nvtx.range_end
    try:
        import nvtx
    except ImportError:
        raise RuntimeError("this torch has no NVTX; install the nvtx package") from None
    return nvtx.start_range, nvtx.end_range
