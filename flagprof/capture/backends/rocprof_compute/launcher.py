"""rocprof-compute is launched so that it runs the trainer only once."""

from __future__ import annotations

import shlex
import sys

from flagprof.capture.backends.launcher import Launch, Launcher, Setting
from flagprof.config.tools import RERUNS
from flagprof.errors import FlagprofError

_MULTIPLEXING = "--iteration-multiplexing"


class RocprofComputeLauncher(Launcher):
    help_arguments = ("profile", "--help")
    required_options = ("--set", "--no-roof")
    usual_folder = "/opt/rocm/bin"

    def build(self, setting: Setting) -> Launch:
        tool = setting.tool
        one_pass = []
        if not tool.has("--set", _MULTIPLEXING):
            if not setting.offers(_MULTIPLEXING):
                raise FlagprofError(
                    f"{setting.binary} would need several passes. {RERUNS} Give rocprof_compute_args a `--set NAME`."
                )
            one_pass.append(_MULTIPLEXING)
        for path in (sys.executable, __file__):  # It joins its program's words into one line for a shell.
            if shlex.quote(path) != path:
                raise FlagprofError(f"rocprof-compute cannot start {path}. Install flagprof under a plain path.")
        output = setting.folder / "rocprof-compute"
        if setting.offers("--output-directory"):
            files = ["--output-directory", str(output)]
        else:  # Releases before 3.5 demand a name, though the path alone says where the files go.
            files = ["--name", "flagprof", "--path", str(output)]
        # Its roofs come from a benchmark, which would take the GPU and hold the rank back.
        options = [*files, *one_pass, "--no-roof"]
        return Launch([setting.binary, "profile", *options, *tool.arguments, "--"], output)
