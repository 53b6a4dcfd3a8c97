"""What a graph's edges say about the kernels and copies that they stand for."""

from __future__ import annotations

import numpy as np

from flagprof.analysis.explain.device_work import DeviceWork
from flagprof.analysis.explain.graph import Role
from flagprof.analysis.explain.window import Window
from flagprof.model.categories import COMMUNICATION, COPIES, OPAQUE_GRAPHS, Rules
from flagprof.model.events import NONE, Integers
from flagprof.model.kernel_kinds import KernelKinds
from flagprof.model.operators import operators_around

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

    if len(trace.operators) and len(work):
        operators = operators_around(trace, work.call, trace.operators)
        for label, column in (("operator", "name"), ("shapes", "detail")):
            indexes = np.append(trace.operators[column], NONE)[operators]
            labels[label] = builder.indexes(trace.strings, indexes)
    return labels
