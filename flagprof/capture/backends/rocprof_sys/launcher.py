"""rocprof-sys is launched to record only the window's range. A release that cannot do so records the whole job."""

from __future__ import annotations

from collections.abc import Mapping

from flagprof.capture.backends.launcher import (
    HELP_TIMEOUT_S,
    WINDOW_RANGE,
    Launch,
    Launcher,
    Reply,
    Setting,
    run_bounded,
)


class RocprofSysLauncher(Launcher):
    required_options = ("--output",)
    usual_folder = "/opt/rocm/bin"
    execs = True

    def read_help(self, binary: str, env: Mapping[str, str]) -> Reply:
        """From 1.6, plain `--help` is a summary without `--selected-regions`. Before, it lists every option."""
        reply = run_bounded([binary, "--help=all"], HELP_TIMEOUT_S, env)
        if reply.status:
            return super().read_help(binary, env)
        return reply

    def build(self, setting: Setting) -> Launch:
        """Variables outrank the user's config file, so only those are set that the window and the output need."""
        output = setting.folder / "rocprof-sys"
        env = {"ROCPROFSYS_OUTPUT_PATH": str(output), "ROCPROFSYS_TIME_OUTPUT": "OFF"}
        env["ROCPROFSYS_USE_ROCPD"] = setting.env.get("ROCPROFSYS_USE_ROCPD", "ON")  # Releases before 1.2 ignore it.
        if setting.offers("--selected-regions"):
            env["ROCPROFSYS_SELECTED_REGIONS"] = WINDOW_RANGE
        return Launch([setting.binary, *setting.tool.arguments, "--"], output, env)
