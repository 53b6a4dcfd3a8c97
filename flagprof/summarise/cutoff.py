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
        is_cut = _launching_operators_follow(timeline, np.sort(calls["start_ns"][is_launch]), last_ns)
    else:
        is_cut = _falls_silent(timeline, is_launch, open_steps)
    return open_steps if is_cut else nothing


def _launching_operators_follow(timeline: Timeline, launches_ns: Integers, last_ns: int) -> bool:
    """Whether a step still runs an operator that, until then, launched something every time."""
    operators = timeline.trace.operators
    later = operators["start_ns"] > last_ns
    names = operators["name"][later & (timeline.operator_step != NONE)]
    if not len(names):
        return False
    before = operators[(ends(operators) < last_ns) & np.isin(operators["name"], names)]
    launches_by_end = np.searchsorted(launches_ns, ends(before), "right")
    has_launched = launches_by_end > np.searchsorted(launches_ns, before["start_ns"])
    is_always_launching = ~np.isin(before["name"][has_launched], before["name"][~has_launched])
    return bool(is_always_launching.any())


def _falls_silent(timeline: Timeline, is_launch: Mask, open_steps: Integers) -> bool:
    """Whether a step launches less than any before it, and ends with a far longer time without calls."""
    last_call_ns = np.append(timeline.starts, 0)  # The extra entry takes the calls of no step.
    np.maximum.at(last_call_ns, timeline.call_step, ends(timeline.trace.calls))
    quiet_ns = np.maximum(timeline.ends - last_call_ns[:-1], 0)
    launches = timeline.per_step(timeline.call_step[is_launch])[:-1]
    lengths_ns = timeline.ends - timeline.starts

    first_suspect = max(int(open_steps[0]), 1)
    if launches[first_suspect - 1] == 0 or first_suspect == len(timeline.marks):
        return False
    earlier = slice(None, first_suspect)
    suspects = slice(first_suspect, None)
    if open_steps[0] == 0:  # The first step may be the one that was cut, so its quiet is no measure.
        usual_quiet_ns = lengths_ns[0] / 2
    else:
        usual_quiet_ns = 2 * quiet_ns[earlier].max() + _SLACK * np.median(lengths_ns[earlier])
    launches_less = launches[suspects] < launches[earlier].min()
    return bool((launches_less & (quiet_ns[suspects] > usual_quiet_ns)).any())
