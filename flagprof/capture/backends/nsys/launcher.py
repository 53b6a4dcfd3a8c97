"""nsys is launched to wait for the window's NVTX range."""

from __future__ import annotations

import re

from flagprof.capture.backends.launcher import WINDOW_RANGE, Launch, Launcher, Setting
from flagprof.errors import FlagprofError

# Each with its short form. The user's own argument takes its place.
_DEFAULTS = {
    "--trace=cuda,nvtx": "-t",
    "--sample=none": "-s",
    "--cpuctxsw=none": "",
    "--wait=primary": "",
    "--cuda-graph-trace=node": "",  # Or a replay is one opaque row with no kernels.
    "--discard-environment=true": "",
}
_TRACE_OPTION = re.compile(r"(?:^| )(?:-t|--trace)[= ](?P<apis>\S+)")


class NsysLauncher(Launcher):
    help_arguments = ("profile", "--help")
    required_options = ("--capture-range-end", "--nvtx-capture", "--kill")
    usual_folder = "/usr/local/cuda/bin"

    def build(self, setting: Setting) -> Launch:
        tool = setting.tool
        traced = _TRACE_OPTION.search(" ".join(tool.arguments))
        if traced and "nvtx" not in traced["apis"]:
            raise FlagprofError(f"nsys_args traces only {traced['apis']}, but the window is an NVTX range. Add nvtx.")
        defaults = []
        for default, short_form in _DEFAULTS.items():
            option, _, _ = default.partition("=")
            if setting.offers(option) and not tool.has(option, short_form):
                defaults.append(default)
        after_range = "repeat" if setting.plan.repeats else "stop"
        window = [
            "--capture-range=nvtx",
            f"--nvtx-capture={WINDOW_RANGE}",
            f"--capture-range-end={after_range}",
            "--kill=none",
        ]
        output = setting.folder / "nsys"
        report = str(output / f"rank{setting.identity.rank}").replace("%", "%%")
        command = [setting.binary, "profile", *defaults, *window, f"--output={report}", *tool.arguments]
        return Launch(command, output, env={"NSYS_NVTX_PROFILER_REGISTER_ONLY": "0"})
