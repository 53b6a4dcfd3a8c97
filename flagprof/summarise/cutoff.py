"""Notice a GPU tracer that stopped while the steps went on. Launches and kernels then end together, and still match."""

from __future__ import annotations

import numpy as np

from flagprof.model.events import NONE, Integers, Mask, ends
from flagprof.model.timeline import Timeline

_SLACK = 0.02
"""The share of a step by which the quiet at its end may exceed twice that of earlier steps."""


def steps_after_cutoff(timeline: Timeline, is_launch: Mask) -> Integers:
    """Indexes of the steps that go on after the last runtime call, where they would have been launching."""
    calls = timeline.trace.calls
    nothing = np.zeros(0, np.int64)
    if not (is_launch & (timeline.call_step != NONE)).any():
        return nothing
    last_ns = int(calls["start_ns"].max())
    open_steps = np.flatnonzero(timeline.ends > last_ns)
    if not len(open_steps):
        return nothing
    if len(timeline.trace.operators):
        cut = _launching_operators_follow(timeline, np.sort(calls["start_ns"][is_launch]), last_ns)
    else:
        cut = _falls_silent(timeline, is_launch, open_steps)
    return open_steps if cut else nothing


def _launching_operators_follow(timeline: Timeline, launches_ns: Integers, last_ns: int) -> bool:
    """Whether a step still runs an operator that, until then, launched something every time."""
    operators = timeline.trace.operators
    later = operators["start_ns"] > last_ns
    names = operators["name"][later & (timeline.operator_step != NONE)]
    if not len(names):
        return False
    before = operators[(ends(operators) < last_ns) & np.isin(operators["name"], names)]
    launched = np.searchsorted(launches_ns, ends(before), "right") > np.searchsorted(launches_ns, before["start_ns"])
    return bool(len(np.setdiff1d(before["name"][launched], before["name"][~launched])))


def _falls_silent(timeline: Timeline, is_launch: Mask, open_steps: Integers) -> bool:
    """Whether a step launches less than any before it, and ends with a far longer time without calls."""
    last_call = np.append(timeline.starts, 0)
    np.maximum.at(last_call, timeline.call_step, ends(timeline.trace.calls))
    quiet_ns = np.maximum(timeline.ends - last_call[:-1], 0)
    launches = timeline.per_step(timeline.call_step[is_launch])
    first = max(int(open_steps[0]), 1)
    if launches[first - 1] == 0 or first == len(timeline.marks):
        return False
    usual_ns = 2 * quiet_ns[:first].max() + _SLACK * np.median((timeline.ends - timeline.starts)[:first])
    if open_steps[0] == 0:  # The first step may be the one that was cut, so its quiet is no measure.
        usual_ns = (timeline.ends[0] - timeline.starts[0]) / 2
    return bool(((launches[first:-1] < launches[:first].min()) & (quiet_ns[first:] > usual_ns)).any())
