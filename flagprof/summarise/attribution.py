"""Give kernels to the phase and to the operator that launched them."""

from __future__ import annotations

import re

import numpy as np

from flagprof.config.selection import PHASE_PREFIX
from flagprof.model.annotations import LOADER_PATTERN
from flagprof.model.events import NONE, Events, Trace, events
from flagprof.model.intervals import IntervalSet
from flagprof.model.kernel_kinds import KernelKinds
from flagprof.model.names import Names
from flagprof.model.operators import innermost_operators
from flagprof.model.step import Phase
from flagprof.model.summary import NO_OPERATOR, Launched
from flagprof.model.timeline import Timeline

# Each phase, with the name that PyTorch gives its ranges. A later phase wins inside an earlier one, since Megatron
# loads its batch inside the forward step.
_PHASES = {
    "forward_backward": None,
    "forward": r"^DistributedDataParallel\.forward$",
    "backward": "^autograd::engine::evaluate_function",
    "optimizer": r"^Optimizer\.step#",
    "data": LOADER_PATTERN,
}


def phases_by_step(timeline: Timeline) -> list[dict[str, Phase]]:
    trace = timeline.trace
    by_step: list[dict[str, Phase]] = [{} for _ in timeline.marks]
    is_claimed = np.zeros(len(trace.kernels), bool)
    claimed_time = IntervalSet.of(events())
    for name in reversed(_PHASES):
        ranges = _ranges_of(trace, name)
        if not len(ranges):
            continue
        intervals = IntervalSet.of(ranges)
        own = intervals.holds(timeline.kernel_launch_ns) & ~is_claimed
        is_claimed |= own
        claimed_before_ns = claimed_time.between(timeline.starts, timeline.ends)
        claimed_time = intervals.union(claimed_time)
        host_ns = claimed_time.between(timeline.starts, timeline.ends) - claimed_before_ns
        kernels = timeline.per_step(timeline.kernel_step[own])
        kernel_ns = timeline.per_step(timeline.kernel_step[own], trace.kernels["duration_ns"][own])
        for index in np.flatnonzero(host_ns):
            by_step[index][name] = Phase(int(host_ns[index]), int(kernels[index]), int(kernel_ns[index]))
    return [dict(reversed(phases.items())) for phases in by_step]


def loading_times(timeline: Timeline) -> list[int]:
    """For each step, the time spent loading data since the step before it ended."""
    if not timeline.marks:
        return []
    previous_ends = np.append(timeline.starts[0], timeline.ends[:-1])
    since = np.minimum(previous_ends, timeline.starts)
    loading = IntervalSet.of(_ranges_of(timeline.trace, "data"))
    return [int(time_ns) for time_ns in loading.between(since, timeline.ends)]


def launched_by_operator(timeline: Timeline, names: Names, kinds: KernelKinds) -> list[Launched]:
    """Every kernel, by the innermost operator around its launch. The indexes are into `names`."""
    trace = timeline.trace
    if not len(trace.operators) or not len(trace.kernels):
        return []
    operator_row = innermost_operators(timeline, np.arange(len(trace.kernels)), trace.operators)
    has_operator = operator_row != NONE
    operator_name = np.where(has_operator, trace.operators["name"][operator_row], NONE)
    operator_shapes = np.where(has_operator, trace.operators["detail"][operator_row], NONE)
    step_numbers = np.array([*(mark.step for mark in timeline.marks), NONE], np.int64)  # Ranges may share a number.
    keys = np.stack([operator_name, operator_shapes, kinds.of_kernels, step_numbers[timeline.kernel_step]], axis=1)

    distinct, key_of_kernel, calls = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    totals_ns = np.zeros(len(distinct), np.int64)
    np.add.at(totals_ns, key_of_kernel.ravel(), trace.kernels["duration_ns"])
    rows: dict[tuple[int, int, int], Launched] = {}
    for key, count, total_ns in zip(distinct.tolist(), calls.tolist(), totals_ns.tolist(), strict=True):
        operator, shapes, kernel, step = key
        operator_text = NO_OPERATOR if operator == NONE else trace.strings[operator]
        shapes_text = "" if shapes == NONE else trace.strings[shapes]
        indexes = names.index(operator_text), names.index(shapes_text), names.index(*kinds.spelling(kernel))
        rows.setdefault(indexes, Launched(*indexes)).steps[step] = count, total_ns
    return list(rows.values())


def _ranges_of(trace: Trace, phase: str) -> Events:
    """The ranges that mark a phase, under our name or PyTorch's."""
    names = [f"^{PHASE_PREFIX}{phase}$"]
    if usual_name := _PHASES[phase]:
        names.append(usual_name)
    pattern = re.compile("|".join(names))
    ranges: Events = trace.ranges[trace.named(trace.ranges, pattern)]
    if not len(ranges) and phase == "backward":  # Autograd's functions are recorded as operators.
        ranges = trace.operators.compress(trace.named(trace.operators, pattern))
    return ranges
