"""Get the callback into the next Python that a rank's process becomes: the trainer, or the trainer once more."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flagprof.config import handover
from flagprof.entry.python_command import PythonCommand
from flagprof.errors import say

if TYPE_CHECKING:
    from flagprof.capture.recorder import Recorder

_BOOT = Path(__file__).with_name("boot")


def inject(env: dict[str, str], folder: Path, python: str, **trainer: object) -> None:
    """`trainer` is the `argv` or the `pid` by which `boot/sitecustomize.py` tells the trainer from other Pythons."""
    search_path = env.get("PYTHONPATH")
    env[handover.ATTACH] = json.dumps({"folder": str(folder), "python": python, "path": search_path, **trainer})
    env["PYTHONPATH"] = str(_BOOT)
    if search_path:
        env["PYTHONPATH"] += os.pathsep + search_path


def follow_exec(recorder: Recorder, python: str) -> None:
    """Scripts execute themselves again to set a variable that only counts at start-up, such as LD_LIBRARY_PATH."""
    real_execv = os.execv
    real_execve = os.execve

    def leave_for(path: Any, argv: Sequence[Any], search_path: str | None) -> dict[str, str]:
        """The variables to add to the next program's environment."""
        with recorder.journal.tolerating("following an exec"):
            path = os.readlink(f"/proc/self/fd/{path}") if isinstance(path, int) else os.fsdecode(path)
            if not recorder.live or not os.access(path, os.X_OK):  # `execvp` tries each folder of the PATH.
                return {}
            if _settle(recorder, path, [os.fsdecode(word) for word in argv]):
                added = {}
                if search_path is not None:
                    added["PYTHONPATH"] = search_path
                inject(added, recorder.journal.folder.path, python, pid=os.getpid())
                return added
        return {}

    def execve(path: Any, argv: Any, env: Mapping[Any, Any]) -> None:
        env = {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}
        real_execve(path, argv, env | leave_for(path, argv, env.get("PYTHONPATH")))

    def execv(path: Any, argv: Any) -> None:
        # The process's own environment goes on, since `os.environ` lacks what `putenv` or C code has set.
        for name, value in leave_for(path, argv, _getenv("PYTHONPATH")).items():
            os.putenv(name, value)
        real_execv(path, argv)

    os.execv = execv  # type: ignore[assignment]
    os.execve = execve  # type: ignore[assignment]


def _settle(recorder: Recorder, path: str, argv: list[str]) -> bool:
    """Leave the rank's folder ready for the exec. False where flagprof cannot follow."""
    is_python = os.path.basename(path).startswith("python")
    obstacle = PythonCommand.parse(argv).obstacle if is_python else None
    if recorder.has_begun:
        obstacle = "Training had begun, so nothing after it is profiled."
    if obstacle:
        recorder.journal.problem(f"The trainer replaced its process with exec. {obstacle}")
        recorder.close()
        return False
    if not is_python:
        say(f"The trainer replaces its process with {path}. It is profiled only if that in turn execs Python.")
    recorder.journal.manifest.attached = False
    recorder.journal.save()
    return True


def _getenv(name: str) -> str | None:
    """A variable as the process itself has it."""
    import ctypes

    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    value = getenv(name.encode())
    return None if value is None else os.fsdecode(value)
