"""Match GPU work with the host events that launched it."""

from __future__ import annotations

import numpy as np

from flagprof.model.events import NONE, Events, Integers, Trace, ends, events, joined


def link(table: Events, sources: Events) -> Integers:
    """For each row, the first of `sources` with its process and link, or NONE."""
    result = np.full(len(table), NONE, np.int64)
    for process in set(table["process"].tolist()):
        candidates = np.flatnonzero((sources["process"] == process) & (sources["link"] != NONE))
        if not len(candidates):
            continue
        candidates = candidates[np.lexsort((sources["start_ns"][candidates], sources["link"][candidates]))]
        links = sources["link"][candidates]
        rows = np.flatnonzero(table["process"] == process)
        position = np.minimum(np.searchsorted(links, table["link"][rows]), len(links) - 1)
        found = links[position] == table["link"][rows]
        result[rows[found]] = candidates[position[found]]
    return result


def enclosing(inner: Events, outer: Events) -> Integers:
    """For each host event, the last of `outer` to begin on its thread, if that still lasts at its end, or NONE."""
    result = np.full(len(inner), NONE, np.int64)
    for process, lane in set(zip(outer["process"].tolist(), outer["lane"].tolist(), strict=True)):
        candidates = np.flatnonzero((outer["process"] == process) & (outer["lane"] == lane))
        candidates = candidates[np.argsort(outer["start_ns"][candidates], kind="stable")]
        rows = np.flatnonzero((inner["process"] == process) & (inner["lane"] == lane))
        position = np.searchsorted(outer["start_ns"][candidates], inner["start_ns"][rows], side="right") - 1
        inside = (position >= 0) & (ends(inner[rows]) <= ends(outer[candidates[position]]))
        result[rows[inside]] = candidates[position[inside]]
    return result


def add_stand_ins(trace: Trace, name: str, work: Events, launch_ns: Integers) -> None:
    """Add a call at `launch_ns` for each row of `work`, so that the row falls in the step of that time."""
    if len(work):
        if name not in trace.strings:
            trace.strings.append(name)
        columns = {"name": trace.strings.index(name), "process": work["process"], "link": work["link"]}
        trace.calls = joined([trace.calls, events(len(work), start_ns=launch_ns, **columns)])


def without_launch(trace: Trace) -> Events:
    """The kernels and copies whose launching call is not in the trace."""
    work = joined([trace.kernels, trace.copies])
    result: Events = work[link(work, trace.calls) == NONE]
    return result


def give_links(trace: Trace) -> None:
    """Give the GPU rows that have no id one of their own, which a stand-in can share."""
    free = 1 << 50
    for table in (trace.kernels, trace.copies):
        rows = np.flatnonzero(table["link"] == NONE)
        table["link"][rows] = free + np.arange(len(rows))
        free += len(rows)
