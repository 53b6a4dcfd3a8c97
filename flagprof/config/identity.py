"""Which process of which job this is, from what its launcher put into the environment."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from flagprof.config import handover
from flagprof.config.keys import read_integer

# Rank, world size, local rank and ranks on this node, as torchrun, Open MPI and srun name them.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_NTASKS_PER_NODE"),
)
_RANK_VARIABLES = ("RANK", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_ERROR_FILE")
_SCHEDULERS = (("slurm", "SLURM_JOB_ID"), ("pbs", "PBS_JOBID"), ("lsf", "LSB_JOBID"))


@dataclass(frozen=True)
class Identity:
    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    per_node: int = 1
    restarts: int = 0

    @classmethod
    def from_environment(cls, env: Mapping[str, str]) -> Identity:
        def number(name: str, default: int) -> int:
            return read_integer(env[name], f"The variable {name}") if env.get(name) else default

        for rank_name, world_name, local_name, per_node_name in _LAUNCHERS:
            if env.get(rank_name) and (env.get(world_name) or rank_name == "RANK"):
                rank = number(rank_name, 0)
                world_size = number(world_name, rank + 1)
                per_node = max(number(per_node_name, world_size), 1)
                # torchrun's --virtual-local-rank makes LOCAL_RANK 0 everywhere.
                local_rank = number(local_name, 0)
                if local_rank == 0 and per_node * number("GROUP_WORLD_SIZE", 0) == world_size:
                    local_rank = rank % per_node
                return cls(rank, world_size, local_rank, per_node, number("TORCHELASTIC_RESTART_COUNT", 0))
        return cls()


def mint_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"


def find_run_id(identity: Identity, env: Mapping[str, str]) -> tuple[str, str | None]:
    """The run's id, and the rendezvous by which readers join it to others where it is only known on this node."""
    if given := env.get(handover.RUN_ID):
        return file_name(given), None
    by_torchrun = "TORCHELASTIC_RUN_ID" in env
    stamp = (_process_stamp(_torchrun_pid(env)) if by_torchrun else None) or mint_run_id()
    job = next((f"{name}-{env[key]}" for name, key in _SCHEDULERS if env.get(key)), None)
    slurm_step = job and env.get("SLURM_STEP_ID")
    if slurm_step:
        job = f"{job}.{slurm_step}"
    own_name = file_name(f"{job}-{stamp}" if job else stamp)  # One allocation can hold many launches.
    if identity.world_size == 1 or (by_torchrun and identity.per_node == identity.world_size):
        return own_name, None
    if job and slurm_step:  # Each srun is one launch.
        return file_name(job), None
    address = f"{env.get('MASTER_ADDR', '')}:{env.get('MASTER_PORT', '')}"
    return own_name, f"{job}@{address}" if job else address


def file_name(text: str) -> str:
    return re.sub(r"[^\w.-]|^\.", "_", text)[:100]


def _torchrun_pid(env: Mapping[str, str]) -> int:
    """The nearest ancestor that is not this rank itself. Between the two may stand a script, or a profiler."""
    own = {os.fsencode(f"{name}={env[name]}") for name in _RANK_VARIABLES if name in env}
    pid = os.getppid()
    with contextlib.suppress(OSError, ValueError, IndexError):
        while own <= set(Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")):
            parent = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
            if not parent:
                break
            pid = parent
    return pid


def _process_stamp(pid: int) -> str | None:
    """A name for a process that all its children compute alike: when it started, and its id."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            ticks = int(file.read().rpartition(b")")[2].split()[19])
        with open("/proc/stat", "rb") as file:
            boot = next(int(line.split()[1]) for line in file if line.startswith(b"btime"))
    except (OSError, ValueError, IndexError, StopIteration):
        return f"pid{pid}"
    started = time.localtime(boot + ticks // os.sysconf("SC_CLK_TCK"))
    return f"{time.strftime('%Y%m%d-%H%M%S', started)}-{pid}"
