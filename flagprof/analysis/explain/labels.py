"""What a graph's edges say about the kernels and the blocking calls that they stand for."""

from __future__ import annotations

import re

import numpy as np

from flagprof.analysis.explain.device_work import DeviceWork
from flagprof.analysis.explain.graph import Role
from flagprof.analysis.explain.window import Window
from flagprof.model.annotations import SITE_PREFIX
from flagprof.model.categories import COMMUNICATION, COPIES, OPAQUE_GRAPHS, Rules
from flagprof.model.events import NONE, Events, Integers, ends, joined
from flagprof.model.intervals import parents
from flagprof.model.kernel_kinds import KernelKinds
from flagprof.model.operators import innermost_operators

_SITE = re.compile(f"^{SITE_PREFIX}")
_SITE_FOLLOWS_WITHIN_NS = 500_000
_ROLE_OF_CATEGORY = {COMMUNICATION: Role.UNMATCHED, COPIES: Role.COPY}


def work_labels(window: Window, work: DeviceWork, rules: Rules) -> dict[str, Integers]:
    """Columns of EDGE, for each row of the work."""
    trace = window.trace
    builder = window.builder
    is_kernel = work.kernel != NONE
    kernel_rows = work.kernel[is_kernel]
    labels = {name: np.full(len(work), NONE) for name in ("operator", "shapes")}
    labels["name"] = builder.indexes(trace.strings, work.table["name"])

    is_graph = np.isin(work.table["name"], trace.copies["name"][trace.opaque_replays()]) & ~is_kernel
    labels["role"] = np.where(is_graph, Role.COMPUTE, Role.COPY)
    labels["category"] = np.where(is_graph, builder.texts[OPAQUE_GRAPHS], builder.texts[COPIES])
    kinds = KernelKinds(window.timeline)
    distinct, position = np.unique(kinds.of_kernels[kernel_rows], return_inverse=True)
    # A user's name for a collective changes where its time is shown, and not what it is.
    of_communication = tuple(rule for rule in rules if rule[0] == COMMUNICATION)
    roles = [_ROLE_OF_CATEGORY.get(kinds.category(kind, of_communication), Role.COMPUTE) for kind in distinct.tolist()]
    categories = [builder.texts[kinds.category(kind, rules)] for kind in distinct.tolist()]
    labels["role"][is_kernel] = np.array(roles, np.int64)[position]
    labels["category"][is_kernel] = np.array(categories, np.int64)[position]

    if len(trace.operators) and len(kernel_rows):
        operators = innermost_operators(window.timeline, kernel_rows, trace.operators)
        for label, column in (("operator", "name"), ("shapes", "detail")):
            indexes = np.append(trace.operators[column], NONE)[operators]
            labels[label][is_kernel] = builder.indexes(trace.strings, indexes)
    return labels


def sites_of(window: Window, call_rows: Integers) -> Integers:
    """For each blocking call, the text for its place in the trainer's code, else for its operator, else its name."""
    trace = window.trace
    result = np.full(len(call_rows), NONE)
    is_call = call_rows != NONE
    calls = trace.calls[call_rows[is_call]]
    names = calls["name"].astype(np.int64)
    operators = _outermost_torch_operators(window, calls)
    names = np.where(operators != NONE, operators, names)
    sites = trace.ranges[trace.named(trace.ranges, _SITE)]
    for lane in np.unique(sites["lane"]).tolist():
        own = np.sort(sites[sites["lane"] == lane], order="start_ns")
        position = np.minimum(np.searchsorted(ends(own), ends(calls)), len(own) - 1)
        is_near = ends(own)[position] >= ends(calls)
        is_near &= own["start_ns"][position] - ends(calls) <= _SITE_FOLLOWS_WITHIN_NS
        names = np.where(is_near & (calls["lane"] == lane), own["name"][position], names)
    result[is_call] = window.builder.indexes(trace.strings, names)
    return result


def _outermost_torch_operators(window: Window, calls: Events) -> Integers:
    """For each call, the name of the outermost `aten::` operator around it, or NONE."""
    trace = window.trace
    operators = trace.operators[trace.named(trace.operators, re.compile("^aten::"))]
    times = np.sort(calls["start_ns"])
    operators = operators[np.searchsorted(times, operators["start_ns"]) < np.searchsorted(times, ends(operators))]
    parent = parents(joined([operators, calls]))
    holder = parent[len(operators) :]
    while (is_inner := (holder != NONE) & (parent[holder] != NONE)).any():
        holder = np.where(is_inner, parent[holder], holder)
    result: Integers = np.append(operators["name"], NONE)[np.where(holder < len(operators), holder, NONE)]
    return result
