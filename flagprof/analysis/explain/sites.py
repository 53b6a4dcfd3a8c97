"""Where each blocking call is made, and the stretch of the host's time that is spent on it."""

from __future__ import annotations

import re

import numpy as np

from flagprof.analysis.explain.window import Window
from flagprof.model.annotations import SITE_PREFIX
from flagprof.model.events import NONE, Events, Integers, ends, events, joined
from flagprof.model.intervals import parents

_SITE = re.compile(f"^{SITE_PREFIX}")
_TORCH_OPERATOR = re.compile("^aten::")


def sites_of(window: Window, call_rows: Integers) -> Events:
    """For each call, the range that names its line of code, else torch's operator around it, else the call itself.

    NONE gives an empty event.
    """
    trace = window.trace
    is_call = call_rows != NONE
    calls = trace.calls[call_rows[is_call]]
    found = calls.copy()
    for table, pattern in ((trace.operators, _TORCH_OPERATOR), (trace.ranges, _SITE)):
        candidates = table[trace.named(table, pattern)]
        holder = _outermost_around(calls, candidates)
        found[holder != NONE] = candidates[holder[holder != NONE]]
    sites = events(len(call_rows), start_ns=window.start_ns, duration_ns=0, name=NONE)
    sites[is_call] = found
    return sites


def _outermost_around(calls: Events, table: Events) -> Integers:
    """For each call, a row of the table, or NONE. Two clocks may disagree about a call's ends, so its middle counts."""
    middles = calls.copy()
    middles["start_ns"] += calls["duration_ns"] // 2
    middles["duration_ns"] = 0
    times = np.sort(middles["start_ns"])
    rows = np.flatnonzero(np.searchsorted(times, table["start_ns"]) < np.searchsorted(times, ends(table)))
    parent = parents(joined([table[rows], middles]))
    holder = parent[len(rows) :]
    while (is_inner := (holder != NONE) & (parent[holder] != NONE)).any():
        holder = np.where(is_inner, parent[holder], holder)
    result: Integers = np.append(rows, NONE)[np.where(holder < len(rows), holder, NONE)]
    return result
