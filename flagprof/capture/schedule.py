"""Which steps to capture: the planned window, and those that a trigger or a slow step adds."""

from __future__ import annotations

from collections import deque

from flagprof.config.plan import Plan
from flagprof.config.selection import Window

SLOW_STEP_GAP = 100
"""The fewest steps from one slow-step capture to the next."""
SLOW_STEP_CAPTURES = 10
"""The most captures that slow steps set off in one run."""
AFTER_SLOW_STEP = 2
"""How many steps are captured after a slow one."""
_MEDIAN_OF = 32
_MEDIAN_EVERY = 8
"""The running median is taken anew after this many steps, since sorting at each would slow a watched step."""


class _Limit:
    """A multiple of the running median of some time."""

    def __init__(self, factor: float) -> None:
        self._factor = factor
        self._recent_ns: deque[int] = deque(maxlen=_MEDIAN_OF)
        self._count = 0
        self._limit_ns = float("inf")

    def is_passed_by(self, time_ns: int) -> bool:
        """The time then counts toward the median."""
        is_over = time_ns > self._limit_ns
        self._recent_ns.append(time_ns)
        self._count += 1
        if self._count % _MEDIAN_EVERY == 0:
            self._limit_ns = self._factor * sorted(self._recent_ns)[len(self._recent_ns) // 2]
        return is_over


class Schedule:
    def __init__(self, plan: Plan) -> None:
        self._window = plan.window
        self._added: list[Window] = []
        self._spent = -1
        """No step up to this one is captured again."""
        self._slow_factor = plan.slow_step
        self._steps = _Limit(plan.slow_step or 0)
        self._steps_with_gaps = _Limit(plan.slow_step or 0)
        self._slow_steps: list[int] = []

    def wants(self, step: int) -> bool:
        if step <= self._spent:
            return False
        if step in self._window:
            return True
        return bool(self._added) and any(step in window for window in self._added)

    def add(self, window: Window) -> None:
        self._added.append(window)

    def spend(self, step: int) -> None:
        """A capture has ended at `step`. A loop that numbers its steps anew each epoch gets no second one."""
        self._spent = max(self._spent, step)
        self._added = [window for window in self._added if window.end > step + 1]

    def give_up(self, step: int) -> None:
        """Leave out `step`, and the rest of every window that holds it."""
        last_steps = [window.end - 1 for window in self._added if step in window]
        opening = self._window.opening(step)
        if opening is not None:
            last_steps.append(opening + self._window.length - 1)
        self.spend(max(last_steps, default=step))

    def is_slow(self, step: int, host_ns: int, gap_ns: int = 0) -> bool:
        """Whether this step, alone or with the gap before it, takes `profile_slow_step` times the running median.

        The caps must allow a capture too. If so, the steps after it are wanted from now on.
        """
        if not self._slow_factor:
            return False
        is_long = self._steps.is_passed_by(host_ns)
        is_long_with_gap = self._steps_with_gaps.is_passed_by(host_ns + gap_ns)
        if not (is_long or is_long_with_gap) or not self._caps_allow(step):
            return False
        self._slow_steps.append(step)
        self.add(Window(step + 1, step + 1 + AFTER_SLOW_STEP))
        return True

    def _caps_allow(self, step: int) -> bool:
        if not self._slow_steps:
            return True
        return len(self._slow_steps) < SLOW_STEP_CAPTURES and step >= self._slow_steps[-1] + SLOW_STEP_GAP
