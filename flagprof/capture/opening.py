"""What StepProfiler and `flagprof.attach` share: the wrapper's checks and its choice of ranks, made from inside."""

from __future__ import annotations

import dataclasses
import sys

from flagprof.capture.trainers import megatron
from flagprof.config import stages
from flagprof.config.identity import Identity
from flagprof.config.plan import Plan
from flagprof.config.selection import ONE_PER_STAGE
from flagprof.config.tree import Tree
from flagprof.errors import FlagprofError


def refuse_external(plan: Plan) -> None:
    if plan.tool:
        raise FlagprofError(
            f"{plan.profiler} has to start the process itself. Launch with `flagprof run`, or with "
            "PYTHON_EXEC=flagprof-python. Inside a process that runs already, set profiler to torch or cupti."
        )


def differs(own: Plan, launched: Plan) -> bool:
    if ONE_PER_STAGE in own.ranks.names:  # The launch has put numbers in its place.
        own = dataclasses.replace(own, ranks=launched.ranks)
    return dataclasses.replace(own, directory=launched.directory) != launched


def plan_if_chosen(plan: Plan, tree: Tree, identity: Identity) -> Plan | None:
    """The plan with real ranks in place of `one_per_stage`. None on a rank that is not selected."""
    plan = stages.choose_stages(plan, lambda: _first_pipeline(tree, identity.world_size))
    return plan if identity.is_among(plan.ranks) else None


def _first_pipeline(tree: Tree, world_size: int) -> range:
    """From megatron-core's own groups if they exist by now, else from the configuration, else from the command line."""
    if ranks := megatron.first_pipeline():
        return ranks
    return stages.first_pipeline(tree.find(stages.OPTIONS) or stages.options_in(sys.argv[1:]), world_size)
