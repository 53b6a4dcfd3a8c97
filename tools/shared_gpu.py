"""Run many NCCL ranks of Megatron-LM on one GPU, and several such jobs one after the other.

As a script, it stands before the unedited pretrain_gpt.py. `run_in_order` starts such jobs together, since starting
takes most of their time, and then lets one train while the others wait on the host.
"""

from __future__ import annotations

import itertools
import json
import os
import runpy
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

FIRST_STEP = 2  # The steps before it compile and connect, and need no turn.
_POLL_S = 0.1
_PATIENCE_S = 600
_GPU_CYCLES_PER_S = 2e9


class Plant(NamedTuple):
    """One rank is held up before each layer, in these steps."""

    rank: int
    steps: list[int]
    sleep_s: float
    on_gpu: bool = False
    """A kernel takes that long, and the host goes on."""
    hangs_while: str | None = None
    """It sleeps again and again, for as long as this file exists."""


class SharedJob(NamedTuple):
    ranks: int
    plants: list[Plant]
    train: Callable[[list[str]], object]
    """Runs the job, with these overrides on top of its own."""


def run_in_order(jobs: dict[str, SharedJob]) -> dict[str, BaseException]:
    """Returns the error of each job that has failed."""
    with tempfile.TemporaryDirectory() as top, ThreadPoolExecutor(len(jobs)) as pool:
        running = {}
        for name, job in jobs.items():
            Path(top, name).mkdir()
            Path(top, name, "plants.json").write_text(json.dumps(job.plants))
            running[name] = pool.submit(job.train, _overrides(Path(top, name), job.ranks))
        for name, job in jobs.items():
            _await_ranks(Path(top, name), "ready", job.ranks, running[name])
        for name, job in jobs.items():
            Path(top, name, "go").touch()
            _await_ranks(Path(top, name), "done", job.ranks, running[name])
    return {name: error for name, each in running.items() if (error := each.exception())}


def _overrides(folder: Path, ranks: int) -> list[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    variables = {"SHARED_GPU_FOLDER": folder, "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": 1}
    return [
        f"experiment.task.entrypoint={Path(__file__).resolve()}",
        f"experiment.runner.nproc_per_node={ranks}",
        "+experiment.runner.master_addr=127.0.0.1",
        f"+experiment.runner.master_port={port}",
        *(f"+experiment.envs.{name}={value}" for name, value in variables.items()),
    ]


def _await_ranks(folder: Path, state: str, ranks: int, job: Future[object]) -> None:
    _await(lambda: job.done() or len(list(folder.glob(f"{state}*"))) == ranks)


def _await(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _PATIENCE_S
    while not condition() and time.monotonic() < deadline:
        time.sleep(_POLL_S)


def _hold_up(plant: Plant) -> None:
    if plant.on_gpu:
        sys.modules["torch.cuda"]._sleep(int(plant.sleep_s * _GPU_CYCLES_PER_S))
    elif plant.hangs_while:
        while os.path.exists(plant.hangs_while):
            time.sleep(plant.sleep_s)
    else:
        time.sleep(plant.sleep_s)


def _train() -> None:
    rank = int(os.environ["RANK"])
    # NCCL refuses two ranks on one GPU of one host. It takes these for separate hosts, and connects them by socket.
    os.environ.update(NCCL_HOSTID=f"node{rank}", LOCAL_RANK="0")
    folder = Path(os.environ["SHARED_GPU_FOLDER"])
    megatron = Path(os.environ["MEGATRON_LM"])
    sys.path[0] = str(megatron)
    import torch
    from megatron.core.transformer.transformer_layer import TransformerLayer
    from megatron.training import get_args, training

    train_step, steps = training.train_step, itertools.count()

    def in_turn(*args: Any, **kwargs: Any) -> Any:
        step = next(steps)
        if step == FIRST_STEP:
            torch.cuda.synchronize()
            (folder / f"ready{rank}").touch()
            _await((folder / "go").exists)
        result = train_step(*args, **kwargs)
        if step == get_args().train_iters - 1:
            (folder / f"done{rank}").touch()
        return result

    training.train_step = in_turn
    planted = [Plant(*each) for each in json.loads((folder / "plants.json").read_text())]
    if plants := [plant for plant in planted if plant.rank == rank]:
        forward = TransformerLayer.forward

        def late_forward(*args: Any, **kwargs: Any) -> Any:
            for plant in plants:
                if get_args().curr_iteration in plant.steps:
                    _hold_up(plant)
            return forward(*args, **kwargs)

        TransformerLayer.forward = late_forward
    runpy.run_path(str(megatron / "pretrain_gpt.py"), run_name="__main__")


if __name__ == "__main__":
    _train()
