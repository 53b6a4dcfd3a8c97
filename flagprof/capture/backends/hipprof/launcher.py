"""hipprof is launched with a session of its own for each rank, and with tracing off."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path

from flagprof.capture.backends.launcher import Launch, Launcher, Setting
from flagprof.config.identity import Identity
from flagprof.errors import FlagprofError
from flagprof.model.manifest import ToolRun


class HipprofLauncher(Launcher):
    help_arguments = ("-h",)
    required_options = ("--session", "--session-client", "--trace-off")
    usual_folder = "/opt/dtk/bin"

    def build(self, setting: Setting) -> Launch:
        tool = setting.tool
        identity = setting.identity
        host = os.uname().nodename
        pid = os.getpid()
        session = re.sub(r"[^A-Za-z0-9_-]", "_", f"{tool.session}_{host}_rank{identity.rank}_pid{pid}")
        output = setting.folder / "hipprof"
        if tool.output_dir:
            output = Path(tool.output_dir, f"{host}_global{identity.rank}_local{identity.local_rank or 0}_pid{pid}")
        command = [setting.binary, "--session", session, "--trace-off", *_optional_arguments(setting, output)]
        command += ["-o", str(output / "result"), *tool.arguments]
        return Launch(
            command,
            output,
            env={"HIPPROF_BIN_PATH": setting.binary, "HIPPROF_SESSION_ID": session},
            notes={"session": session, "markers": "--hiptx-trace" in command},
        )

    def outer_session(self, identity: Identity, env: Mapping[str, str]) -> ToolRun | None:
        """The facts of the hipprof that FlagScale's wrapper has started around this rank, if it has."""
        session = env.get("HIPPROF_SESSION_ID", "")
        named = re.fullmatch(rf"(?P<prefix_and_host>.+)_rank{identity.rank}_pid(?P<pid>\d+)", session)
        if not named or not env.get("HIPPROF_OUTPUT_DIR"):
            return None
        binary = env.get("HIPPROF_BIN_PATH") or "hipprof"
        if os.sep in binary:
            binary = os.path.abspath(binary)
        for output in Path(env["HIPPROF_OUTPUT_DIR"]).glob(f"*_global{identity.rank}_local*_pid{named['pid']}"):
            host, _, _ = output.name.rpartition("_global")
            if named["prefix_and_host"].endswith(f"_{host}"):
                notes = {"session": session, "markers": False}
                return ToolRun(binary=binary, output=os.path.abspath(output), is_outer=True, notes=notes)
        return None


def _optional_arguments(setting: Setting, output: Path) -> list[str]:
    """Those that this release has, and that the user has not given."""
    tool = setting.tool
    wanted: dict[str, list[str]] = {}
    for domain in tool.domains:
        option = f"--{domain.lower()}-trace"
        if tool.domains_given and not setting.offers(option):
            raise FlagprofError(f"{setting.binary} has no {option}. Remove that domain from hipprof_trace.")
        wanted[option] = []
    if tool.group_stream:
        wanted["--group-stream"] = []
    wanted["--segment-size"] = [str(tool.segment_size)]
    wanted["-d"] = [str(output)]

    arguments = []
    for option, values in wanted.items():
        if setting.offers(option) and not tool.has(option):
            arguments += [option, *values]
    return arguments
