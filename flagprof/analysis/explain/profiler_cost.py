"""How much of a gain on the host would not be there without the profiler."""

from __future__ import annotations

from statistics import median

import numpy as np

from flagprof.analysis.explain.graph import Durations, Role
from flagprof.analysis.explain.pricing import Pricer
from flagprof.analysis.job.members import Ranks

_NOTABLE_SLOWING = 0.03
_HALVINGS = 6


class ProfilerCost:
    """A profiler slows each launch. So launching is made faster, until the replay is as quick as an untraced step."""

    def __init__(self, pricer: Pricer, slowed_ns: float) -> None:
        self.slowed_ns = round(slowed_ns)
        self._pricer = pricer
        self._launching = pricer.graph.having(Role.LAUNCH, Role.SYNC)
        low, high = 0.0, 1.0
        for _ in range(_HALVINGS):
            self._factor = (low + high) / 2
            self._period_ns = pricer.period_with(self._untraced(pricer.graph.durations))
            if pricer.period_ns - self._period_ns > slowed_ns:
                low = self._factor
            else:
                high = self._factor

    @classmethod
    def of(cls, pricer: Pricer, ranks: Ranks) -> ProfilerCost | None:
        """None unless the ranks' own records show that the profiler slowed their steps."""
        records = [rank.manifest.step_times for rank in ranks.values() if rank.manifest and rank.manifest.step_times]
        pairs = [(each.during_ns, each.before_ns or each.after_ns) for each in records]
        slowed_ns = [during_ns - outside_ns for during_ns, outside_ns in pairs if during_ns and outside_ns]
        if not slowed_ns or median(slowed_ns) < _NOTABLE_SLOWING * pricer.period_ns:
            return None
        return cls(pricer, median(slowed_ns))

    def part_of(self, gain_ns: int, durations: Durations) -> int:
        untraced_gain_ns = self._period_ns - self._pricer.period_with(self._untraced(durations))
        return min(max(round(gain_ns - untraced_gain_ns), 0), gain_ns)

    def _untraced(self, durations: Durations) -> Durations:
        return np.where(self._launching, durations * self._factor, durations)
