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


class Schedule:
    def __init__(self, plan: Plan) -> None:
        self._window = plan.window
        self._added: list[Window] = []
        self._spent = -1
        """No step up to this one is captured again."""
        self._slow_factor = plan.slow_step
        self._recent_ns: deque[int] = deque(maxlen=_MEDIAN_OF)
        self._timed_steps = 0
        self._limit_ns = float("inf")
        self._slow_steps: list[int] = []

    def wants(self, step: int) -> bool:
        if step <= self._spent:
            return False
        return step in self._window or any(step in window for window in self._added)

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

    def is_slow(self, step: int, host_ns: int) -> bool:
        """Whether this step takes `profile_slow_step` times the running median, and the caps allow a capture.

        If so, the steps after it are wanted from now on.
        """
        if not self._slow_factor:
            return False
        is_over_limit = host_ns > self._limit_ns
        self._recent_ns.append(host_ns)
        self._timed_steps += 1
        if self._timed_steps % _MEDIAN_EVERY == 0:
            self._limit_ns = self._slow_factor * sorted(self._recent_ns)[len(self._recent_ns) // 2]
        if not is_over_limit or not self._caps_allow(step):
            return False
        self._slow_steps.append(step)
        self.add(Window(step + 1, step + 1 + AFTER_SLOW_STEP))
        return True

    def _caps_allow(self, step: int) -> bool:
        if not self._slow_steps:
            return True
        return len(self._slow_steps) < SLOW_STEP_CAPTURES and step >= self._slow_steps[-1] + SLOW_STEP_GAP
