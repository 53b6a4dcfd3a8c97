"""A watched rank's times, as one array for each part with a figure for each step."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from flagprof.model.events import NONE, Integers
from flagprof.model.parts import BETWEEN, DATA, OTHER
from flagprof.model.record_columns import ABSENT
from flagprof.model.summary import Rank

GC = "gc"
Series = NDArray[np.float64]
"""NaN stands for what was not recorded."""


class Times:
    def __init__(self, rank: Rank, numbers: Sequence[int] | Integers) -> None:
        """`numbers` are those of steps that the rank only watched, and that follow another."""
        self.rank = rank
        watched = rank.watched_steps
        assert watched is not None
        self._steps = watched.only(np.searchsorted(watched.numbers, numbers))
        self._device_rows = self._steps.device_rows
        self.has_device = bool((self._device_rows != NONE).any())
        self.period_ns: Series = (self._steps.host_ns + self._steps.before_ns).astype(np.float64)
        self._parts: dict[str, Series] = {}

    def of(self, part: str) -> Series:
        """With a GPU, a phase has the GPU's time. The host may be far ahead, and slow without holding anyone up."""
        if part not in self._parts:
            self._parts[part] = self._measure(part)
        return self._parts[part]

    def on_host(self, part: str) -> Series:
        return self._where_timed(self._steps.host.inside_ns.column(part))

    @property
    def forward_cpu_ns(self) -> Series:
        return _series(self._steps.host.forward_cpu_ns[self._steps.rows])

    @property
    def backlog_ns(self) -> Series:
        return self._on_device(self._steps.device.backlog_ns)

    def _measure(self, part: str) -> Series:
        steps = self._steps
        if part == BETWEEN:
            return _series(steps.before_ns - self._data_before_ns())
        if part == GC:
            return _series(steps.gc_ns)
        if part == OTHER and self.has_device:  # There the GPU waits for collectives that began in another part.
            return np.full(len(steps), np.nan)
        if part == OTHER:
            return self._where_timed(steps.host.host_ns - steps.host.inside_ns.totals())
        inside_ns = self._on_device(steps.device.inside_ns.column(part)) if self.has_device else self.on_host(part)
        return inside_ns + self._data_before_ns() if part == DATA else inside_ns

    def _where_timed(self, of_host_rows: Integers) -> Series:
        """Only a rank that times its phases times its collections."""
        return np.where(self._steps.gc_ns == ABSENT, np.nan, of_host_rows[self._steps.rows])

    def _on_device(self, of_device_rows: Integers) -> Series:
        if not self.has_device:
            return np.full(len(self._steps), np.nan)
        return np.where(self._device_rows == NONE, np.nan, of_device_rows[self._device_rows])

    def _data_before_ns(self) -> Integers:
        return self._steps.host.before_ns.column(DATA)[self._steps.rows]


def _series(figures: Integers) -> Series:
    return np.where(figures == ABSENT, np.nan, figures)
