"""AMD's profilers. They write their output from inside the trainer, as it exits."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from flagprof.capture import gpu
from flagprof.capture.backends.external import (
    HELP_TIMEOUT_S,
    WINDOW_RANGE,
    ExternalBackend,
    Launch,
    Setting,
    run_bounded,
)
from flagprof.config.tools import RERUNS
from flagprof.errors import FlagprofError
from flagprof.model.manifest import Capture, CaptureState

if TYPE_CHECKING:
    from flagprof.capture.backends.roctx import Roctx

_LIBRARY = "librocprofiler-sdk-roctx.so"
_FALSE_WORDS = ("0", "f", "false", "n", "no", "off")


def _is_on(switch: str, options: list[str]) -> bool:
    """A switch of rocprofv3 may have a truth value, after `=` or as the next word. Its last use counts."""
    is_on = False
    for word, next_word in zip(options, [*options[1:], ""], strict=True):
        name, _, value = word.partition("=")
        if name == switch:
            is_on = (value or next_word).lower() not in _FALSE_WORDS
    return is_on


class _RocprofBackend(ExternalBackend):
    writes_at_exit = execs = True
    usual_folder = "/opt/rocm/bin"
    needs: ClassVar[str] = "roctxRangeStartA"

    @cached_property
    def roctx(self) -> Roctx:
        from flagprof.capture.backends.roctx import Roctx

        beside = os.path.join(os.path.dirname(os.path.realpath(self.tool_run.binary)), "..", "lib", _LIBRARY)
        return Roctx(_LIBRARY, beside, needs=self.needs)

    def open_range(self, name: str) -> Any:
        return self.roctx.start(name)

    def close_range(self, handle: Any) -> None:
        self.roctx.stop(handle)


class Rocprofv3Backend(_RocprofBackend):
    required_options = ("--kernel-trace", "--marker-trace", "--output-format")
    needs = "roctxProfilerPause"
    _paused = False

    @classmethod
    def launch(cls, setting: Setting) -> Launch:
        tool, output = setting.tool, setting.folder / "rocprofv3"
        # Without --marker-trace, Pause and Resume are not intercepted. Its own signal handlers can hang on data
        # loaders, and take SIGTERM from a trainer that would save a checkpoint.
        wanted = ["--kernel-trace", "--marker-trace", "--hip-runtime-trace", "--memory-copy-trace"]
        wanted += ["--disable-signal-handlers"]
        wanted += ["--selected-regions"] * (not tool.counter_groups)  # Some releases crash with both.
        options = [option for option in wanted if setting.offers(option) and not tool.has(option)]
        options += [] if tool.has("--output-format", "-f") else ["--output-format", "csv"]
        # %rank% is not torchrun's rank, and %pid% keeps a child process from overwriting the rank's files.
        files = ["-d", str(output), "-o", f"rank{setting.identity.rank}_%pid%"]
        command = [setting.binary, *options, *files, *tool.arguments, "--"]
        if not _is_on("--marker-trace", command):
            raise FlagprofError("rocprofv3_args turns --marker-trace off, but the window needs it. Remove it.")
        return Launch(command, output, facts={"starts_paused": _is_on("--selected-regions", command)})

    def prepare(self) -> None:
        self._paused = self.tool_run.notes["starts_paused"]
        self._pause()

    def start(self, capture: Capture, first_step: bool) -> None:
        gpu.synchronize()
        self.control("roctxProfilerResume", self.roctx.resume)
        self._paused = False

    def stop(self, capture: Capture, hurried: bool, final: bool) -> None:
        try:
            gpu.synchronize(hurried)
        finally:
            self._pause()

    def _pause(self) -> None:
        if not self._paused:  # A second pause aborts the process.
            self._paused = True
            self.control("roctxProfilerPause", self.roctx.pause)


class RocprofSysBackend(_RocprofBackend):
    required_options = ("--output",)

    @classmethod
    def read_help(cls, binary: str, env: Mapping[str, str]) -> tuple[int, str]:
        """From 1.6, plain `--help` is a summary without `--selected-regions`. Before, it lists every option."""
        status, text = run_bounded([binary, "--help=all"], HELP_TIMEOUT_S, env)
        if status:
            return super().read_help(binary, env)
        return status, text

    @classmethod
    def launch(cls, setting: Setting) -> Launch:
        """Variables outrank the user's config file, so only those are set that the window and the output need."""
        output = setting.folder / "rocprof-sys"
        env = {"ROCPROFSYS_OUTPUT_PATH": str(output), "ROCPROFSYS_TIME_OUTPUT": "OFF"}
        env["ROCPROFSYS_USE_ROCPD"] = setting.env.get("ROCPROFSYS_USE_ROCPD", "ON")  # Releases before 1.2 ignore it.
        if selects := setting.offers("--selected-regions"):
            env["ROCPROFSYS_SELECTED_REGIONS"] = WINDOW_RANGE
        return Launch([setting.binary, *setting.tool.arguments, "--"], output, env, {"records_whole_job": not selects})

    def start(self, capture: Capture, first_step: bool) -> None:
        gpu.synchronize()
        self.control("roctxRangeStartA", self._open_window)

    def stop(self, capture: Capture, hurried: bool, final: bool) -> None:
        try:
            gpu.synchronize(hurried)
        finally:
            self.control("roctxRangeStop", lambda: self.roctx.stop(self._window))

    def _open_window(self) -> None:
        self._window = self.roctx.start(WINDOW_RANGE)


class RocprofComputeBackend(ExternalBackend):
    """Hardware counters of the whole job, in one pass. The tool has no window and no markers."""

    state_after_stop = CaptureState.COUNTERS
    writes_at_exit = True
    help_arguments = ("profile", "--help")
    required_options = ("--set", "--no-roof")
    usual_folder = "/opt/rocm/bin"

    @classmethod
    def launch(cls, setting: Setting) -> Launch:
        tool, output = setting.tool, setting.folder / "rocprof-compute"
        one_pass = [] if tool.has("--set", "--iteration-multiplexing") else ["--iteration-multiplexing"]
        if one_pass and not setting.offers(one_pass[0]):
            raise FlagprofError(
                f"{setting.binary} would need several passes. {RERUNS} Give rocprof_compute_args a `--set NAME`."
            )
        for path in (sys.executable, __file__):  # It joins its program's words into one line for a shell.
            if shlex.quote(path) != path:
                raise FlagprofError(f"rocprof-compute cannot start {path}. Install flagprof under a plain path.")
        if setting.offers("--output-directory"):
            files = ["--output-directory", str(output)]
        else:  # Releases before 3.5 demand a name, though the path alone says where the files go.
            files = ["--name", "flagprof", "--path", str(output)]
        # Its roofs come from a benchmark, which would take the GPU and hold the rank back.
        options = [*files, *one_pass, "--no-roof"]
        return Launch([setting.binary, "profile", *options, *tool.arguments, "--"], output)

    def start(self, capture: Capture, first_step: bool) -> None:
        """It is always on."""

    def open_range(self, name: str) -> None:
        """It records no ranges."""

    def close_range(self, handle: Any) -> None:
        """It records no ranges."""

    def stop(self, capture: Capture, hurried: bool, final: bool) -> None:
        """It is always on."""
