"""What each launcher tells a process of its place in the job, and whom to believe where launchers are nested."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from flagprof.config.ancestry import Origin, origin_of
from flagprof.config.keys import read_integer
from flagprof.errors import FlagprofError


class Variables(NamedTuple):
    """The names that one launcher uses. An empty one means that it does not say."""

    rank: str
    world_size: str = ""
    local_rank: str = ""
    per_node: str = ""
    sign: str = ""
    """Tells it from the others that use the same name for the rank."""

    def origin(self, env: Mapping[str, str]) -> Origin:
        """The process that has set them."""
        return origin_of(self, env)


TORCHRUN = Variables("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", sign="TORCHELASTIC_RUN_ID")
DEEPSPEED = Variables("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_SIZE", sign="CROSS_RANK")
OPEN_MPI = Variables(
    "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"
)
MPICH = Variables("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", sign="MPI_LOCALRANKID")
MPICH_BY_PORT = Variables("PMI_ID", "", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", sign="PMI_PORT")
SRUN = Variables("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE")
PMI = Variables("PMI_RANK", "PMI_SIZE")
PMIX = Variables("PMIX_RANK")
BY_HAND = Variables("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
"""A script, Ray Train, or any other launcher that sets torch's variables."""

_LAUNCHERS = (TORCHRUN, DEEPSPEED, OPEN_MPI, MPICH, MPICH_BY_PORT, SRUN, PMI, PMIX, BY_HAND)
"""Those that are usually started by a later one come first."""
_SAME_ON_EACH_NODE = re.compile(r"(?P<tasks>[0-9]+)(\(x[0-9]+\))?")
"""Slurm writes `8(x4)` for four nodes of eight tasks, and a list where they differ."""


class Claim(NamedTuple):
    """What one launcher's variables say. None is what they leave out."""

    launcher: Variables
    rank: int
    world_size: int | None
    local_rank: int | None
    per_node: int | None

    def agrees_with(self, other: Claim) -> bool:
        if self.world_size and other.world_size and self.world_size != other.world_size:
            return False
        return self.rank == other.rank

    def __str__(self) -> str:
        return f"{self.launcher.rank} says rank {self.rank} of {self.world_size or 'an unknown number'}"


def believed_claims(env: Mapping[str, str]) -> list[Claim]:
    """The claim of the launcher that started this process, and those that agree with it. The best comes first."""
    claims = [_read_claim(launcher, env) for launcher in _LAUNCHERS if _has_started(launcher, env)]
    if not claims:
        return []
    believed = claims[0]
    if believed.launcher is not TORCHRUN and not all(believed.agrees_with(claim) for claim in claims):
        believed = _innermost(claims, env)
    return [claim for claim in claims if claim.agrees_with(believed)]


def read_number(name: str, env: Mapping[str, str]) -> int | None:
    if not env.get(name):
        return None
    return read_integer(env[name], f"The variable {name}")


def is_first_on_node(env: Mapping[str, str]) -> bool:
    """A guess that never fails, for choosing who reports an error."""
    for launcher in _LAUNCHERS:
        if _has_started(launcher, env):
            return env.get(launcher.local_rank, "0") == "0"
    return True


def _has_started(launcher: Variables, env: Mapping[str, str]) -> bool:
    if not env.get(launcher.rank) or (launcher.sign and launcher.sign not in env):
        return False
    if launcher is SRUN:  # A batch script is task 0 too, but of no step.
        return env[SRUN.rank] != "0" or SRUN.world_size in env or "SLURM_STEP_ID" in env
    return True


def _read_claim(launcher: Variables, env: Mapping[str, str]) -> Claim:
    world_size = read_number(launcher.world_size, env)
    if launcher is SRUN:
        world_size = world_size or read_number("SLURM_NTASKS", env)
        even = _SAME_ON_EACH_NODE.fullmatch(env.get(SRUN.per_node) or env.get("SLURM_NTASKS_PER_NODE", ""))
        per_node = int(even["tasks"]) if even else None
    else:
        per_node = read_number(launcher.per_node, env)
    rank = read_integer(env[launcher.rank], f"The variable {launcher.rank}")
    return Claim(launcher, rank, world_size, read_number(launcher.local_rank, env), per_node)


def _innermost(claims: list[Claim], env: Mapping[str, str]) -> Claim:
    """A process inherits the variables of every launcher above it. Those that were set last are its own."""
    distances = {claim: claim.launcher.origin(env).between for claim in claims}
    nearest = [claim for claim in claims if distances[claim] == min(distances.values())]
    first = nearest[0]
    last = nearest[-1]
    if last.launcher is not BY_HAND or last.agrees_with(first):
        return first
    # A script between the launcher and us may have set RANK. Or the launcher passed one RANK on to all its tasks.
    started = first.world_size or 1
    if started == 1 or (last.world_size or 0) > started:
        return last
    raise FlagprofError(
        f"This process's rank cannot be told: {last}, but {first}. "
        f"Set RANK and WORLD_SIZE for each process or not at all, or unset {first.launcher.rank}."
    )
