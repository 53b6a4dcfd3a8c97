"""Which process of which job this is, from what its launcher put into the environment."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from flagprof.config import ancestry, handover, launchers
from flagprof.config.launchers import BY_HAND, DEEPSPEED, MPICH, MPICH_BY_PORT, OPEN_MPI, SRUN, Claim, Variables
from flagprof.config.selection import Ranks
from flagprof.errors import FlagprofError

_MAX_FILE_NAME = 100
_TORCHRUNS_VARIABLES = ("RANK", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_ERROR_FILE")
_MPI_LAUNCHERS = (OPEN_MPI, MPICH, MPICH_BY_PORT)
_SCHEDULERS = (("slurm", "SLURM_JOB_ID"), ("pbs", "PBS_JOBID"), ("lsf", "LSB_JOBID"))


@dataclass(frozen=True)
class Identity:
    rank: int = 0
    world_size: int = 1
    local_rank: int | None = 0
    """None where no launcher says."""
    per_node: int = 1
    """The job's size, where it is not known that each node runs this many consecutive ranks."""
    restarts: int = 0
    launcher: Variables | None = field(default=None, compare=False)
    knows_size: bool = True
    """False with RANK alone. `world_size` is then the least that it can be."""
    run_id: str | None = None
    """Set where the ranks have agreed on one among themselves."""

    @classmethod
    def from_environment(cls, env: Mapping[str, str]) -> Identity:
        """Raises FlagprofError where the rank cannot be told."""
        claims = launchers.believed_claims(env)
        if not claims:
            _check_is_alone(env)
            return cls()
        best = claims[0]
        stated_size = _stated_size(claims, env)
        world_size = stated_size or best.rank + 1
        if not 0 <= best.rank < world_size:
            raise FlagprofError(f"{best}, which cannot be: ranks count from 0. Correct the rank or the job's size.")
        local_rank, per_node = _place_on_node(claims, world_size, env)
        counter = "SLURM_RESTART_COUNT" if best.launcher is SRUN else "TORCHELASTIC_RESTART_COUNT"
        restarts = launchers.read_number(counter, env) or 0
        return cls(best.rank, world_size, local_rank, per_node, restarts, best.launcher, stated_size is not None)

    def is_among(self, ranks: Ranks) -> bool:
        """Raises FlagprofError for a choice that the job does not have, or that cannot be made from what is known."""
        if self.knows_size:
            ranks.check(self.world_size)
        elif "last" in ranks.names and self.rank > 0:
            raise FlagprofError("profile_ranks has last, but the job's size is not known. Set WORLD_SIZE beside RANK.")
        if "one_per_node" in ranks.names and self.local_rank is None:
            raise FlagprofError(
                "profile_ranks has one_per_node, but nothing says which rank is the first on its node. "
                "Set LOCAL_RANK for each process, or give the ranks' numbers."
            )
        return ranks.selects(self.rank, self.world_size, self.local_rank == 0)


def _check_is_alone(env: Mapping[str, str]) -> None:
    """With no rank in its environment, a process is a whole job, unless something there speaks of others."""
    for name, when_alone in (("WORLD_SIZE", 1), ("LOCAL_RANK", 0), ("PMI_SIZE", 1), (OPEN_MPI.world_size, 1)):
        if (launchers.read_number(name, env) or 0) > when_alone:
            raise FlagprofError(
                f"This process's rank cannot be told: {name} is {env[name]}, but no launcher has set a rank. "
                f"Set RANK and WORLD_SIZE for each process, or unset {name} if this is the only one."
            )


def _stated_size(claims: list[Claim], env: Mapping[str, str]) -> int | None:
    stated = next((claim.world_size for claim in claims if claim.world_size), None)
    stated = stated or launchers.read_number("WORLD_SIZE", env) or None
    if stated is None and claims[-1].launcher is not BY_HAND:
        raise FlagprofError(f"{claims[0]}. Set WORLD_SIZE to the number of ranks.")
    return stated


def _place_on_node(claims: list[Claim], world_size: int, env: Mapping[str, str]) -> tuple[int | None, int]:
    """The `local_rank` and `per_node` of an Identity."""
    if world_size == 1:
        return 0, 1
    rank = claims[0].rank
    local_rank = next((claim.local_rank for claim in claims if claim.local_rank is not None), None)
    per_node = next((claim.per_node for claim in claims if claim.per_node and claim.per_node > 0), None)
    if per_node is None:
        return local_rank, world_size
    # torchrun's --virtual-local-rank makes LOCAL_RANK 0 everywhere.
    has_even_nodes = per_node * (launchers.read_number("GROUP_WORLD_SIZE", env) or 0) == world_size
    if local_rank is None or (local_rank == 0 and has_even_nodes):
        local_rank = rank % per_node
    if claims[0].launcher is not launchers.TORCHRUN and local_rank != rank % per_node:
        per_node = world_size  # The ranks were dealt out to the nodes in turn.
    return local_rank, per_node


def mint_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"


def find_run_id(identity: Identity, env: Mapping[str, str]) -> tuple[str, str | None]:
    """The run's id, and the rendezvous by which readers join it to others where it is only known on this node."""
    if given := env.get(handover.RUN_ID) or identity.run_id:
        return file_name(given), None
    by_torchrun = "TORCHELASTIC_RUN_ID" in env
    launcher_pid = None
    if by_torchrun:
        launcher_pid = ancestry.origin_of(_TORCHRUNS_VARIABLES, env).pid
    elif identity.launcher and identity.launcher in (DEEPSPEED, *_MPI_LAUNCHERS):
        launcher_pid = identity.launcher.origin(env).pid
    stamp = _stamp(launcher_pid, by_torchrun)

    job = _scheduler_job(env)
    # An MPI launcher runs its daemons as a step on some nodes only, or is itself inside a shell's step.
    step = None if identity.launcher in _MPI_LAUNCHERS else env.get("SLURM_STEP_ID")
    job_and_step = f"{job}.{step}" if job and step else job
    own_name = file_name(f"{job_and_step}-{stamp}" if job else stamp)  # One allocation can hold many launches.
    if identity.world_size == 1 or (by_torchrun and identity.per_node == identity.world_size):
        return own_name, None
    if job and step and env.get(SRUN.world_size) != "1":  # Each srun of several tasks is one launch.
        return file_name(f"{job}.{step}"), None
    address = _address(identity.launcher, launcher_pid, env)
    return own_name, f"{job}@{address}" if job else address


def _stamp(launcher_pid: int | None, by_torchrun: bool) -> str:
    """The same on all the ranks that one process of a launcher has started."""
    if launcher_pid is not None and (stamp := ancestry.process_stamp(launcher_pid)):
        return stamp
    return f"pid{launcher_pid}" if by_torchrun else mint_run_id()


def _address(launcher: Variables | None, launcher_pid: int | None, env: Mapping[str, str]) -> str:
    """The same on all nodes of a launch, and most likely different in a launch that runs beside it."""
    own = None
    if launcher is OPEN_MPI:
        own = env.get("PMIX_NAMESPACE")
    elif launcher in (MPICH, MPICH_BY_PORT) and launcher_pid:
        own = ancestry.option_of(launcher_pid, "--control-port")  # Where each node's proxy reaches mpiexec.
    return own or f"{env.get('MASTER_ADDR', '')}:{env.get('MASTER_PORT', '')}"


def _scheduler_job(env: Mapping[str, str]) -> str | None:
    """The scheduler's name for this job, such as `slurm-77`."""
    for scheduler, variable in _SCHEDULERS:
        if env.get(variable):
            return f"{scheduler}-{env[variable]}"
    return None


def file_name(text: str) -> str:
    return re.sub(r"[^\w.-]|^\.", "_", text)[:_MAX_FILE_NAME]
