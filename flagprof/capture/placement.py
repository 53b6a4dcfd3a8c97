"""The rank of a process that the wrapper has not started, as seen from inside it."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
from typing import Any

from flagprof.config.ancestry import origin_of
from flagprof.config.identity import Identity, mint_run_id
from flagprof.config.launchers import BY_HAND, PMI, PMIX
from flagprof.errors import FlagprofError

_RUN_ID_KEY = "flagprof/run_id"


def find_identity() -> Identity | None:
    """From torch's process group, else from the variables. None where neither says anything.

    Raises FlagprofError where the variables speak of a job, but do not tell the rank.
    """
    variables = _own_variables()
    place = place_in_group()
    if place is None:
        identity = Identity.from_environment(variables)
        return identity if identity.launcher else None
    with contextlib.suppress(FlagprofError):
        identity = Identity.from_environment(variables)
        if (identity.rank, identity.world_size) == place:
            return identity
    rank, world_size = place
    told = {BY_HAND.rank: str(rank), BY_HAND.world_size: str(world_size)}
    if variables.get(BY_HAND.rank, str(rank)) == str(rank):
        told |= {name: variables[name] for name in (BY_HAND.local_rank, BY_HAND.per_node) if name in variables}
    return Identity.from_environment(told)


def place_in_group() -> tuple[int, int] | None:
    """The rank and the size of torch's default process group, if there is one."""
    distributed: Any = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def is_worker() -> bool:
    """Whether this is one of several processes that Ray or `multiprocessing` may have started alike."""
    multiprocessing = sys.modules.get("multiprocessing")
    return is_ray_worker() or bool(multiprocessing and multiprocessing.parent_process())


def is_ray_worker() -> bool:
    """The variable is the raylet's, and a job's driver inherits it too."""
    return "RAY_RAYLET_PID" in os.environ and "ray" in sys.modules


def with_agreed_run_id(identity: Identity) -> Identity:
    """Where no launcher names the run, the first rank to ask does, in the process group's key-value store.

    That is no collective: no rank waits for another. Without a store, readers join the ranks' own ids.
    """
    if identity.launcher not in (BY_HAND, PMI, PMIX) or identity.world_size == 1 or place_in_group() is None:
        return identity
    with contextlib.suppress(Exception):
        store = sys.modules["torch.distributed.distributed_c10d"]._get_default_store()
        return dataclasses.replace(identity, run_id=store.compare_set(_RUN_ID_KEY, "", mint_run_id()).decode())
    return identity


def _own_variables() -> dict[str, str]:
    """What a worker has inherited describes its parent, and is the same in all its siblings."""
    if not is_worker():
        return dict(os.environ)
    own = {name: os.environ[name] for name in BY_HAND if name in os.environ}
    if BY_HAND.rank in own and origin_of((BY_HAND.rank, BY_HAND.world_size), own).between:
        return {}
    return own
