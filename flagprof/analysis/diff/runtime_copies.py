"""The ROCm runtime's own copy and fill kernels, which some profilers list as kernels and others as copies."""

from __future__ import annotations

from dataclasses import replace

from flagprof.model.step import Step, Usage
from flagprof.model.summary import Rank, Run, Unit

_PREFIX = "__amd_rocclr_"
LEFT_OUT = f"The {_PREFIX}* copy and fill kernels are left out, as not every profiler counts them as kernels."


def may_be_counted_unevenly(runs: list[Run]) -> bool:
    """Whether the runs come from several profilers, and one of them lists such a kernel."""
    ranks = [rank for run in runs for rank in run.ranks]
    formats = {rank.format for rank in ranks if rank.format is not None}
    return len(formats) > 1 and any(name.startswith(_PREFIX) for rank in ranks for name in rank.names)


def leave_out(run: Run) -> Run:
    """A copy of the run whose counts and times do not hold these kernels."""
    return replace(run, ranks=[_rank_without(rank) for rank in run.ranks])


def _rank_without(rank: Rank) -> Rank:
    if rank.kernels is None or rank.unit is not Unit.KERNELS:
        return rank
    steps = [_step_without(step, rank.names) for step in rank.steps]
    unassigned = _usage_without(rank.unassigned, rank.names)
    usages = [unassigned, *(step.usage for step in steps)]
    return replace(
        rank,
        steps=steps,
        unassigned=unassigned,
        unassigned_kernels=sum(unassigned.calls),
        kernels=sum(sum(usage.calls) for usage in usages),
        kernel_ns=sum(sum(usage.time_ns) for usage in usages),
    )


def _step_without(step: Step, names: list[str]) -> Step:
    usage = _usage_without(step.usage, names)
    if step.kernels is None:
        return replace(step, usage=usage)
    return replace(step, usage=usage, kernels=sum(usage.calls), kernel_ns=sum(usage.time_ns))


def _usage_without(usage: Usage, names: list[str]) -> Usage:
    kept = Usage()
    for index, calls, time_ns in usage.rows():
        if not names[index].startswith(_PREFIX):
            kept.add(index, calls, time_ns)
    return kept
