"""Get the callback into the next Python that a rank's process becomes: the trainer, or the trainer once more."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flagprof.attach.python_command import PythonCommand
from flagprof.config import handover
from flagprof.errors import say

if TYPE_CHECKING:
    from flagprof.capture.recorder import Recorder

_BOOT = Path(__file__).with_name("boot")


def inject(env: dict[str, str], folder: Path, python: str, **trainer: object) -> None:
    """`trainer` is the `argv` or the `pid` by which `boot/sitecustomize.py` tells the trainer from other Pythons."""
    search_path = env.get("PYTHONPATH")
    env[handover.ATTACH] = json.dumps({"folder": str(folder), "python": python, "path": search_path, **trainer})
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_BOOT), search_path]))


def follow_exec(recorder: Recorder, python: str) -> None:
    """Scripts execute themselves again to set a variable that only counts at start-up, such as LD_LIBRARY_PATH."""
    real_execv, real_execve = os.execv, os.execve

    def execve(path: Any, argv: Sequence[Any], env: Mapping[Any, Any]) -> None:
        if recorder.live and os.access(path, os.X_OK):  # `execvp` tries each folder of the PATH.
            with recorder.tolerating("following an exec"):
                env = _leave_for(os.fsdecode(path), list(map(os.fsdecode, argv)), env, recorder, python)
        real_execve(path, list(argv), env)

    def execv(path: Any, argv: Sequence[Any]) -> None:
        if recorder.live:
            execve(path, argv, os.environ)
        real_execv(path, list(argv))

    os.execv, os.execve = execv, execve  # type: ignore[assignment]


def _leave_for(path: str, argv: list[str], env: Mapping[Any, Any], recorder: Recorder, python: str) -> dict[str, str]:
    """Settle the rank's folder, and return the environment of the next program."""
    next_env = {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}
    is_python = os.path.basename(path).startswith("python")
    obstacle = PythonCommand.parse(argv).obstacle if is_python else None
    if recorder.has_begun:
        obstacle = "Training had begun, so nothing after it is profiled."
    if obstacle:
        recorder.problem(f"The trainer replaced its process with exec. {obstacle}")
        recorder.close()
        return next_env
    if not is_python:
        say(f"The trainer replaces its process with {path}. It is profiled only if that in turn execs Python.")
    recorder.manifest.attached = False
    recorder.save()
    inject(next_env, recorder.folder.path, python, pid=os.getpid())
    return next_env
