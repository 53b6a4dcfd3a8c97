"""Match GPU work with the host events that launched it."""

from __future__ import annotations

import numpy as np

from flagprof.model.events import NONE, PLACED_BY_TIME, Events, Integers, Trace, distinct, ends, events, joined, where

_FIRST_MADE_UP_LINK = 1 << 50
"""No tracer's ids come near it."""


def link(table: Events, sources: Events) -> Integers:
    """For each row, the index of the earliest of `sources` that has its process and link, or NONE."""
    result = np.full(len(table), NONE, np.int64)
    if not len(sources):
        return result
    for process in distinct(table["process"]).tolist():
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
    """For each host event in `inner`, the index of the event in `outer` that lies around it, or NONE.

    Only one is tried: the last to begin on the same thread, no later than the inner event.
    """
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
        stand_ins = events(len(work), start_ns=launch_ns, **columns)
        trace.calls = joined([trace.calls, stand_ins]) if len(trace.calls) else stand_ins


def without_launch(trace: Trace) -> Events:
    """The kernels and copies whose launching call is not in the trace. They are only to be read."""
    kernels, copies = (where(table, link(table, trace.calls) == NONE) for table in (trace.kernels, trace.copies))
    return joined([kernels, copies]) if len(copies) else kernels


def place_by_time(trace: Trace, except_processes: Integers) -> None:
    """Give the work that has no launch a stand-in at its own start, unless its process is one of those listed."""
    work = without_launch(trace)
    work = where(work, ~np.isin(work["process"], except_processes) & (work["start_ns"] != NONE))
    add_stand_ins(trace, PLACED_BY_TIME, work, work["start_ns"])


def give_links(trace: Trace) -> None:
    """Give the GPU rows that have no id one of their own, which a stand-in can share."""
    next_link = _FIRST_MADE_UP_LINK
    for table in (trace.kernels, trace.copies):
        rows = np.flatnonzero(table["link"] == NONE)
        table["link"][rows] = next_link + np.arange(len(rows))
        next_link += len(rows)
