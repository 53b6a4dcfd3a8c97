"""Let several Megatron jobs take turns, a step each, so that the machine's drift hits them all alike.

As a script, it stands before pretrain_gpt.py. `step_times` starts such jobs and hands out the turns.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import runpy
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TextIO

FIRST_STEP = 2  # The steps before it compile, and need no turn.
_CORES = 4
_PATIENCE_S = 300


def step_times(jobs: dict[str, Callable[[list[str]], object]], script: str = __file__) -> dict[str, dict[int, float]]:
    """Call each job with the overrides that make it take turns. Returns each one's milliseconds by step.

    Another `script` must end by calling `train`.
    """
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(jobs)) as pool:
        with contextlib.ExitStack() as sockets:
            servers, running = {}, []
            for name, job in jobs.items():
                servers[name] = server = sockets.enter_context(socket.socket(socket.AF_UNIX))
                server.bind(f"{folder}/{name}")
                server.listen()
                server.settimeout(_PATIENCE_S)
                overrides = [f"experiment.task.entrypoint={script}", f"+experiment.envs.TURNS_PATH={folder}/{name}"]
                running.append(pool.submit(job, overrides))
            lines: dict[str, TextIO] = {}
            with contextlib.suppress(TimeoutError):  # The job that never came says why, below.
                for name, server in servers.items():
                    lines[name] = sockets.enter_context(sockets.enter_context(server.accept()[0]).makefile("rw"))
            times = _hand_out_turns(lines)
        for each in running:
            each.result()
    return times


def _hand_out_turns(lines: dict[str, TextIO]) -> dict[str, dict[int, float]]:
    times: dict[str, dict[int, float]] = {name: {} for name in lines}
    step = FIRST_STEP
    while lines:
        for name, line in lines.items():
            began = time.perf_counter()
            print(file=line, flush=True)
            if not line.readline():
                return times
            times[name][step] = (time.perf_counter() - began) * 1000
        step += 1
    return times


def train() -> None:
    megatron = Path(os.environ["MEGATRON_LM"])
    sys.path[0] = str(megatron)
    from megatron.training import training

    train_step, steps = training.train_step, itertools.count()
    connection = socket.socket(socket.AF_UNIX)

    def in_turn(*args: Any, **kwargs: Any) -> Any:
        step = next(steps)
        if step == FIRST_STEP:
            cores = sorted(os.sched_getaffinity(0))[-_CORES:]
            for thread in os.listdir("/proc/self/task"):
                with contextlib.suppress(ProcessLookupError):
                    os.sched_setaffinity(int(thread), cores)
            connection.connect(os.environ["TURNS_PATH"])
        with contextlib.suppress(OSError):  # Once the first job has ended, the others run on freely.
            if step > FIRST_STEP:
                connection.send(b"\n")
            connection.recv(1)
        return train_step(*args, **kwargs)

    training.train_step = in_turn
    runpy.run_path(str(megatron / "pretrain_gpt.py"), run_name="__main__")


if __name__ == "__main__":
    train()
