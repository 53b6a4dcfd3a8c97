"""Which process of which job this is, from what its launcher put into the environment."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from flagprof.config import handover
from flagprof.config.keys import read_integer


class _Variables(NamedTuple):
    """The names under which one launcher tells a process its place in the job."""

    rank: str
    world_size: str
    local_rank: str
    per_node: str


_TORCHRUN = _Variables("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
_OPEN_MPI = _Variables(
    "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"
)
_SRUN = _Variables("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_NTASKS_PER_NODE")
_MAX_FILE_NAME = 100
# Fields of /proc/PID/stat, numbered as in proc(5).
_STATE_FIELD = 3
_PARENT_FIELD = 4
_START_TICKS_FIELD = 22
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
            if not env.get(name):
                return default
            return read_integer(env[name], f"The variable {name}")

        for names in (_TORCHRUN, _OPEN_MPI, _SRUN):
            if env.get(names.rank) and (env.get(names.world_size) or names is _TORCHRUN):
                rank = number(names.rank, 0)
                world_size = number(names.world_size, rank + 1)
                per_node = max(number(names.per_node, world_size), 1)
                # torchrun's --virtual-local-rank makes LOCAL_RANK 0 everywhere.
                local_rank = number(names.local_rank, 0)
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
    stamp = _process_stamp(_torchrun_pid(env)) if by_torchrun else mint_run_id()
    is_on_one_node = identity.world_size == 1 or (by_torchrun and identity.per_node == identity.world_size)
    address = f"{env.get('MASTER_ADDR', '')}:{env.get('MASTER_PORT', '')}"
    job = _scheduler_job(env)
    if job is None:
        own_name = file_name(stamp)
        rendezvous = address
    else:
        own_name = file_name(f"{job}-{stamp}")  # One allocation can hold many launches.
        rendezvous = f"{job}@{address}"
    if is_on_one_node:
        return own_name, None
    if job and env.get("SLURM_STEP_ID"):  # Each srun is one launch.
        return file_name(job), None
    return own_name, rendezvous


def _scheduler_job(env: Mapping[str, str]) -> str | None:
    """The scheduler's name for this job, such as `slurm-77.1` for the step 1 of Slurm's job 77."""
    for scheduler, variable in _SCHEDULERS:
        if env.get(variable):
            job = f"{scheduler}-{env[variable]}"
            if step := env.get("SLURM_STEP_ID"):
                return f"{job}.{step}"
            return job
    return None


def file_name(text: str) -> str:
    return re.sub(r"[^\w.-]|^\.", "_", text)[:_MAX_FILE_NAME]


def _torchrun_pid(env: Mapping[str, str]) -> int:
    """The nearest ancestor that is not this rank itself. Between the two may stand a script, or a profiler."""
    own = {os.fsencode(f"{name}={env[name]}") for name in _RANK_VARIABLES if name in env}
    pid = os.getppid()
    with contextlib.suppress(OSError, ValueError, IndexError):
        while own <= set(Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")):
            parent = parent_of(pid)
            if not parent:
                break
            pid = parent
    return pid


def parent_of(pid: int) -> int:
    """Raises OSError where the process has ended."""
    return _stat_field(pid, _PARENT_FIELD)


def _stat_field(pid: int, number: int) -> int:
    """A field of /proc/PID/stat. The state comes first after the name, which may hold spaces and parentheses."""
    _, _, after_name = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")
    return int(after_name.split()[number - _STATE_FIELD])


def _process_stamp(pid: int) -> str:
    """A name for a process that all its children compute alike: when it started, and its id."""
    try:
        ticks = _stat_field(pid, _START_TICKS_FIELD)
        with open("/proc/stat", "rb") as file:
            boot = next(int(line.split()[1]) for line in file if line.startswith(b"btime"))
    except (OSError, ValueError, IndexError, StopIteration):
        return f"pid{pid}"
    started = time.localtime(boot + ticks // os.sysconf("SC_CLK_TCK"))
    return f"{time.strftime('%Y%m%d-%H%M%S', started)}-{pid}"
