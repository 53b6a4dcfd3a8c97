"""Why a team is late in a part of the step, and which of its members is."""

from __future__ import annotations

import numpy as np

from flagprof.analysis.job import lateness
from flagprof.analysis.job.standings import Cause
from flagprof.analysis.job.watched.delays import Delay
from flagprof.analysis.job.watched.peers import Figure
from flagprof.analysis.job.watched.times import Series, Times
from flagprof.model.parts import BACKWARD, DATA, FORWARD, OPTIMIZER

_BACKLOG_SHARE = 0.1
"""A GPU is the bottleneck if it falls behind its host by this share of the delay."""


def find_causes(delay: Delay) -> dict[Times, Cause]:
    """The members that may be at fault. One that is held up on the host clears the others, which wait for it."""
    excess = _Excess(delay)
    causes = {times: _cause(times, delay, excess) for times in delay.team.watched}
    on_host: dict[Times, Cause] = {times: cause for times, cause in causes.items() if cause is Cause.HOST}
    if on_host and all(times.has_device for times in causes):
        return on_host
    if len(set(causes.values())) > 1 or (on_host and len(delay.team.members) > 1):
        return dict.fromkeys(causes, Cause.UNKNOWN)  # Without a GPU, waiting for a partner looks like sleeping.
    return causes


def _cause(times: Times, delay: Delay, excess: _Excess) -> Cause:
    if delay.part == DATA:
        return Cause.INPUT
    if delay.part not in (FORWARD, BACKWARD, OPTIMIZER):
        return Cause.HOST
    on_host_ns = excess.of(times, Times.on_host)
    if times.has_device:
        backlog_ns = excess.of(times, _backlog_ns)
        if not lateness.explains(on_host_ns, delay.per_step_ns) or backlog_ns >= _BACKLOG_SHARE * delay.per_step_ns:
            return Cause.COMPUTE
    if delay.part != FORWARD:
        return Cause.UNKNOWN
    if not lateness.explains(excess.of(times, _forward_cpu_ns), on_host_ns):
        return Cause.HOST
    # A thread that waits for its GPU spins, and so looks like one that is busy.
    return Cause.UNKNOWN if times.has_device else Cause.COMPUTE


class _Excess:
    """By how much a figure is higher in the late steps than on the peers, or than it was before."""

    def __init__(self, delay: Delay) -> None:
        self._delay = delay
        self._of_peers_ns: dict[Figure, float] = {}

    def of(self, times: Times, figure: Figure) -> float:
        delay = self._delay
        own = figure(times, delay.part)
        if delay.peers is None:
            return _median(own[delay.positions]) - _median(own[: delay.positions[0]])
        if figure not in self._of_peers_ns:
            self._of_peers_ns[figure] = delay.peers.median_without(delay.team, figure, delay.part, delay.positions)
        return _median(own[delay.positions]) - self._of_peers_ns[figure]


def _backlog_ns(times: Times, _part: str) -> Series:
    return times.backlog_ns


def _forward_cpu_ns(times: Times, _part: str) -> Series:
    return times.forward_cpu_ns


def _median(values: Series) -> float:
    recorded = values[~np.isnan(values)]
    return float(np.median(recorded)) if len(recorded) else 0.0
