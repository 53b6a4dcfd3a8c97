"""Give kernels to the phase and to the operator that launched them."""

from __future__ import annotations

import re

import numpy as np

from flagprof.config.selection import PHASE_PREFIX
from flagprof.model.events import NONE, Integers, Strings, joined
from flagprof.model.intervals import IntervalSet, parents
from flagprof.model.summary import NO_OPERATOR, Launched, Phase
from flagprof.model.timeline import Timeline

# A later phase wins inside an earlier one: Megatron loads its batch inside the forward step.
_RANGES = {
    name: re.compile(f"^{PHASE_PREFIX}{name}$|{usual}")
    for name, usual in {
        "forward_backward": "(?!)",
        "forward": r"^DistributedDataParallel\.forward$",
        "backward": "^autograd::engine::evaluate_function",
        "optimizer": r"^Optimizer\.step#",
        "data": r"^enumerate\(DataLoader\)",
    }.items()
}


def phases(timeline: Timeline) -> tuple[list[dict[str, Phase]], Integers]:
    """Each step's phases, and the time spent loading data since the step before it ended."""
    trace, count = timeline.trace, len(timeline.marks)
    found: list[dict[str, Phase]] = [{} for _ in range(count)]
    covers = {}
    for name, pattern in _RANGES.items():
        table = trace.ranges[trace.named(trace.ranges, pattern)]
        if not len(table) and name == "backward":
            table = trace.operators[trace.named(trace.operators, pattern)]
        if len(table):
            covers[name] = IntervalSet.of(table)
    claimed, later = np.zeros(len(trace.kernels), bool), IntervalSet.of(trace.ranges[:0])
    for name, cover in reversed(covers.items()):
        mine = cover.holds(timeline.kernel_launch_ns) & ~claimed
        claimed |= mine
        both = cover.union(later)
        host_ns = both.between(timeline.starts, timeline.ends) - later.between(timeline.starts, timeline.ends)
        later = both
        kernels = timeline.per_step(timeline.kernel_step[mine])
        kernel_ns = timeline.per_step(timeline.kernel_step[mine], trace.kernels["duration_ns"][mine])
        for index in np.flatnonzero(host_ns):
            found[index] = {name: Phase(int(host_ns[index]), int(kernels[index]), int(kernel_ns[index]))} | found[index]
    if "data" not in covers or not count:
        return found, np.zeros(count, np.int64)
    since = np.minimum(np.append(timeline.starts[0], timeline.ends[:-1]), timeline.starts)
    return found, covers["data"].between(since, timeline.ends)


def by_operator(timeline: Timeline, names: Strings) -> list[Launched]:
    """Every kernel, by the innermost operator around their launch."""
    trace = timeline.trace
    if not len(trace.operators) or not len(trace.kernels):
        return []
    calls = timeline.kernel_call
    launches = trace.calls[np.maximum(calls, 0)] if len(trace.calls) else trace.kernels.copy()
    launches["duration_ns"] = 0
    parent = parents(joined([trace.operators, launches]))
    holder = parent[len(trace.operators) :]
    while (among_launches := holder >= len(trace.operators)).any():  # A graph's kernels share one launch.
        holder = np.where(among_launches, parent[holder], holder)
    known = (holder != NONE) & (calls != NONE)
    operator, detail = (np.where(known, trace.operators[key][holder], NONE) for key in ("name", "detail"))
    step_numbers = np.array([*(mark.step for mark in timeline.marks), NONE], np.int64)  # Ranges may share a number.
    steps = step_numbers[timeline.kernel_step]
    keys = np.stack([operator, detail, trace.kernels["name"], steps], axis=1)
    distinct, inverse, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    sums = np.zeros(len(distinct), np.int64)
    np.add.at(sums, inverse.ravel(), trace.kernels["duration_ns"])
    found: dict[tuple[int, int, int], Launched] = {}
    for (name, shapes, kernel, step), count, total in zip(
        distinct.tolist(), counts.tolist(), sums.tolist(), strict=True
    ):
        texts = NO_OPERATOR if name == NONE else trace.strings[name], trace.strings[shapes] * (shapes != NONE)
        key = names[texts[0]], names[texts[1]], names[trace.strings[kernel]]
        found.setdefault(key, Launched(*key)).steps[step] = count, total
    return list(found.values())
