"""Why a team is late in a part of the step, and which of its members is."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from flagprof.analysis.job import lateness
from flagprof.analysis.job.standings import Cause
from flagprof.analysis.job.watched.delays import Delay
from flagprof.analysis.job.watched.times import Series, Times
from flagprof.model.parts import BACKWARD, DATA, FORWARD, OPTIMIZER

_BACKLOG_SHARE = 0.1
"""A GPU is the bottleneck if it falls behind its host by this share of the delay."""


def find_causes(delay: Delay) -> dict[Times, Cause]:
    """The members that may be at fault. One that is held up on the host clears the others, which wait for it."""
    causes = {times: _cause(times, delay) for times in delay.team.watched}
    on_host: dict[Times, Cause] = {times: cause for times, cause in causes.items() if cause is Cause.HOST}
    if on_host and all(times.has_device for times in causes):
        return on_host
    if len(set(causes.values())) > 1 or (on_host and len(delay.team.members) > 1):
        return dict.fromkeys(causes, Cause.UNKNOWN)  # Without a GPU, waiting for a partner looks like sleeping.
    return causes


def _cause(times: Times, delay: Delay) -> Cause:
    if delay.part == DATA:
        return Cause.INPUT
    if delay.part not in (FORWARD, BACKWARD, OPTIMIZER):
        return Cause.HOST
    on_host_ns = _excess_ns(times, delay, lambda each: each.on_host(delay.part))
    if times.has_device:
        backlog_ns = _excess_ns(times, delay, lambda each: each.backlog_ns)
        if not lateness.explains(on_host_ns, delay.per_step_ns) or backlog_ns >= _BACKLOG_SHARE * delay.per_step_ns:
            return Cause.COMPUTE
    if delay.part != FORWARD:
        return Cause.UNKNOWN
    if not lateness.explains(_excess_ns(times, delay, lambda each: each.forward_cpu_ns), on_host_ns):
        return Cause.HOST
    # A thread that waits for its GPU spins, and so looks like one that is busy.
    return Cause.UNKNOWN if times.has_device else Cause.COMPUTE


def _excess_ns(times: Times, delay: Delay, series_of: Callable[[Times], Series]) -> float:
    """By how much a figure is higher in the late steps than on the peers, or than it was before."""
    own = series_of(times)
    if delay.peers:
        usual = np.array([series_of(each)[delay.positions] for team in delay.peers for each in team.watched])
    else:
        usual = own[: delay.positions[0]]
    return _median(own[delay.positions]) - _median(usual)


def _median(values: Series) -> float:
    recorded = values[~np.isnan(values)]
    return float(np.median(recorded)) if len(recorded) else 0.0
