"""The process groups of which this rank is a member."""

from __future__ import annotations

import sys
from typing import Any


def members() -> dict[Any, list[int]]:
    """The global ranks of each group. Empty before torch.distributed has been set up."""
    c10d = sys.modules.get("torch.distributed.distributed_c10d")
    if c10d is None:
        return {}
    listed = list(c10d._world.pg_group_ranks.items())  # One of its keys stands for the groups of others.
    return {group: list(ranks) for group, ranks in listed if group in c10d._world.pg_names}


def name_of(group: Any) -> str:
    """As the Flight Recorder calls it."""
    return str(sys.modules["torch.distributed.distributed_c10d"]._world.pg_names.get(group))
