"""Have torch_npu parse a recording of Ascend's profiler, in a process of the trainer's Python."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
from pathlib import Path

from flagprof.errors import FlagprofError
from flagprof.store import ascend as ascend_format

_ON_DEMAND_VARIABLES = ("PROF_CONFIG_PATH", "MSMONITOR_USE_DAEMON", "KINETO_USE_DAEMON")
"""With one of these, importing torch_npu would join the job's own on-demand profiling as one more rank."""
_LATER = "`flagprof steps` shows how to parse it later."


def parse(recording: Path, python: str, log_path: Path, time_limit_s: float) -> None:
    """The parser raises no errors and prints much, so it is judged by its timeline, and its words go to a file."""
    if not shutil.which("msprof"):
        raise FlagprofError(f"msprof is not on the PATH; CANN's set_env.sh puts it there. {_LATER}")
    env = {name: value for name, value in os.environ.items() if name not in _ON_DEMAND_VARIABLES}
    with open(log_path, "wb") as log:
        process = subprocess.Popen(
            [python, "-c", ascend_format.PARSE_PROGRAM, str(recording)],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        process.wait(time_limit_s)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        raise FlagprofError(f"torch_npu did not parse it in {time_limit_s:g} s. {_LATER}") from None
    if not ascend_format.parsed_timeline(recording):
        raise FlagprofError(f"torch_npu could not parse it, and says why in {log_path.name}. {_LATER}")
