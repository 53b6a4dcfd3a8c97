"""hipprof, of Hygon's DTK: launched with a session and with tracing off, and switched by its session client."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flagprof.capture import gpu
from flagprof.capture.backends.external import ExternalBackend, Launch, Setting, run_bounded
from flagprof.config.identity import Identity
from flagprof.errors import FlagprofError
from flagprof.model.manifest import Capture, ToolRun

_LATE_RECORDS_S = 0.2


class HipprofBackend(ExternalBackend):
    help_arguments = ("-h",)
    required_options = ("--session", "--session-client", "--trace-off")
    usual_folder = "/opt/dtk/bin"
    _roctx: Any = None

    @classmethod
    def launch(cls, setting: Setting) -> Launch:
        tool, identity, host, pid = setting.tool, setting.identity, os.uname().nodename, os.getpid()
        session = re.sub(r"[^A-Za-z0-9_-]", "_", f"{tool.session}_{host}_rank{identity.rank}_pid{pid}")
        output = setting.folder / "hipprof"
        if tool.output_dir:
            output = Path(tool.output_dir, f"{host}_global{identity.rank}_local{identity.local_rank}_pid{pid}")
        domains = [f"--{domain.lower()}-trace" for domain in tool.domains]
        if tool.domains_given and (missing := [option for option in domains if not setting.offers(option)]):
            raise FlagprofError(f"{setting.binary} has no {missing[0]}. Remove that domain from hipprof_trace.")
        optional = [[option] for option in domains] + [["--group-stream"]] * tool.group_stream
        optional += [["--segment-size", str(tool.segment_size)], ["-d", str(output)]]
        options = [word for each in optional if setting.offers(each[0]) and not tool.has(each[0]) for word in each]
        command = [setting.binary, "--session", session, "--trace-off", *options, "-o", str(output / "result")]
        return Launch(
            command + tool.arguments,
            output,
            env={"HIPPROF_BIN_PATH": setting.binary, "HIPPROF_SESSION_ID": session},
            facts={"session": session, "markers": "--hiptx-trace" in command + tool.arguments},
        )

    @staticmethod
    def outer_session(identity: Identity, env: Mapping[str, str]) -> ToolRun | None:
        """The facts of the hipprof that FlagScale's wrapper has started around this rank, if it has."""
        session = env.get("HIPPROF_SESSION_ID", "")
        named = re.fullmatch(rf"(.+)_rank{identity.rank}_pid(\d+)", session)
        if not named or not env.get("HIPPROF_OUTPUT_DIR"):
            return None
        for output in Path(env["HIPPROF_OUTPUT_DIR"]).glob(f"*_global{identity.rank}_local*_pid{named[2]}"):
            if named[1].endswith("_" + output.name.rpartition("_global")[0]):  # Both have the host's name.
                binary = env.get("HIPPROF_BIN_PATH") or "hipprof"
                return ToolRun(
                    binary=os.path.abspath(binary) if os.sep in binary else binary,
                    output=os.path.abspath(output),
                    is_outer=True,
                    notes={"session": session, "markers": False},
                )
        return None

    def start(self, capture: Capture, first_step: bool) -> None:
        from flagprof.capture.backends.roctx import Roctx

        if self.tool_run.notes["markers"] and not self._roctx:
            with contextlib.suppress(OSError):  # The recorded step times serve as well.
                self._roctx = Roctx("libroctx64.so", "/opt/dtk/roctracer/lib/libroctx64.so")
        gpu.synchronize()
        try:
            self._client("--start")
        except (OSError, RuntimeError):
            with contextlib.suppress(OSError, RuntimeError):
                self._client("--stop")  # Tracing may have come on all the same, and would stay on for the whole job.
            raise

    def open_range(self, name: str) -> Any:
        return self._roctx and self._roctx.start(name)

    def close_range(self, handle: Any) -> None:
        if self._roctx:
            self._roctx.stop(handle)

    def stop(self, capture: Capture, hurried: bool, final: bool) -> None:
        """Never `--exit`: it does not finish the run, and control is lost while tracing goes on."""
        try:
            gpu.synchronize(hurried)
            time.sleep(_LATE_RECORDS_S if gpu.cuda() else 0)
        finally:
            try:
                self._client("--stop", hurried)
            finally:
                self._client("--flush", hurried)

    def _client(self, action: str, hurried: bool = False) -> None:
        # The client must not itself be traced, so it does not get what hipprof preloaded into the trainer.
        env = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
        command = [self.tool_run.binary, "--session-client", self.tool_run.notes["session"], action]
        status, output = run_bounded(command, min(self.timeout_s, 5) if hurried else self.timeout_s, env)
        if status or "[ERROR]" in output:
            raise RuntimeError(f"hipprof {action} failed with status {status}: {output.strip()[-300:]}")
