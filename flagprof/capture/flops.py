"""The model FLOPs of a captured step, which a trainer works out just after the step has ended."""

from __future__ import annotations

import math
from collections import deque

from flagprof.capture.journal import Journal
from flagprof.config.selection import RING_STEPS

_MOST_SPREAD = 0.01
"""Steps that differ by more, as under a batch size ramp-up or with packed sequences, have no one figure."""


class StepFlops:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._uncounted: int | None = None
        """The step that has just ended, until its count arrives."""
        self._recent: deque[tuple[int, float]] = deque(maxlen=RING_STEPS)
        """The last steps and their counts, for a capture that begins in the past."""
        self._last_captured: int | None = None
        self._least = math.inf
        self._most = 0.0

    def step_ended(self, step: int) -> None:
        self._uncounted = step

    def step_captured(self, step: int) -> None:
        self._last_captured = step
        if flops := dict(self._recent).get(step):
            self._add(flops)

    def counted(self, flops: float) -> None:
        """Only the first count after a step is that step's."""
        step = self._uncounted
        self._uncounted = None
        if step is None or not (0 < flops < math.inf):
            return
        self._recent.append((step, flops))
        if step == self._last_captured:
            self._add(flops)

    def _add(self, flops: float) -> None:
        self._least = min(self._least, flops)
        self._most = max(self._most, flops)
        agreed = None
        if self._most <= self._least * (1 + _MOST_SPREAD):
            agreed = (self._least + self._most) / 2
        if agreed != self._journal.manifest.flops_per_step:
            self._journal.manifest.flops_per_step = agreed
            self._journal.save_soon()
