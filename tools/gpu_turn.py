"""Let jobs start together, since starting takes most of their time, and then have the GPU one after the other.

They lock the file that `GPU_TURN_FILE` names: together while they start, and alone while they are timed. So no job is
timed while another starts, and one that dies gives up its turn. As a script, this stands before pretrain_gpt.py.
"""

from __future__ import annotations

import fcntl
import itertools
import os
import runpy
import sys
from pathlib import Path
from typing import Any

VARIABLE = "GPU_TURN_FILE"
_FIRST_STEP = 2  # Megatron's steps before it compile, and need no turn.


class Turn:
    """Make it before torch is imported. Without the variable, the job is alone and never waits."""

    def __init__(self) -> None:
        path = os.environ.get(VARIABLE)
        self._file = os.open(path, os.O_RDWR | os.O_CREAT) if path else None
        self._lock(fcntl.LOCK_SH)

    def take(self) -> None:
        self._release_memory()
        self._lock(fcntl.LOCK_UN)  # Two jobs that each kept their share would wait for each other.
        self._lock(fcntl.LOCK_EX)

    def give_back(self) -> None:
        self._release_memory()
        self._lock(fcntl.LOCK_UN)

    def _lock(self, operation: int) -> None:
        if self._file is not None:
            fcntl.lockf(self._file, operation)  # Unlike flock's, this lock is not shared with a loader's workers.

    @staticmethod
    def _release_memory() -> None:
        cuda = sys.modules["torch"].cuda
        if cuda.is_initialized():
            cuda.synchronize()
            cuda.empty_cache()


def _train() -> None:
    turn = Turn()
    megatron = Path(os.environ["MEGATRON_LM"])
    sys.path[0] = str(megatron)
    from megatron.training import training

    train_step = training.train_step
    steps = itertools.count()

    def in_turn(*args: Any, **kwargs: Any) -> Any:
        step = next(steps)
        if step == _FIRST_STEP:
            turn.take()
        result = train_step(*args, **kwargs)
        if step == training.get_args().train_iters - 1:
            turn.give_back()
        return result

    training.train_step = in_turn
    runpy.run_path(str(megatron / "pretrain_gpt.py"), run_name="__main__")


if __name__ == "__main__":
    _train()
