"""A watched rank's times, as one array for each part with a figure for each step."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from flagprof.model.parts import BETWEEN, DATA, OTHER
from flagprof.model.step import Step
from flagprof.model.summary import Rank

GC = "gc"
Series = NDArray[np.float64]
"""NaN stands for what was not recorded."""


class Times:
    def __init__(self, rank: Rank, numbers: list[int]) -> None:
        self.rank = rank
        by_number = {step.step: step for step in rank.steps}
        self._steps = [by_number[number] for number in numbers]
        self.has_device = any(step.device for step in self._steps)
        self.period_ns = self._each(lambda step: step.host_ns + (step.before_ns or 0))
        self._parts: dict[str, Series] = {}

    def of(self, part: str) -> Series:
        """With a GPU, a phase has the GPU's time. The host may be far ahead, and slow without holding anyone up."""
        if part not in self._parts:
            self._parts[part] = self._measure(part)
        return self._parts[part]

    def on_host(self, part: str) -> Series:
        return self._each(lambda step: _inside(step).get(part, 0) if _is_timed(step) else None)

    @property
    def forward_cpu_ns(self) -> Series:
        return self._each(lambda step: step.record.forward_cpu_ns if step.record else None)

    @property
    def backlog_ns(self) -> Series:
        return self._each(lambda step: step.device.backlog_ns if step.device else None)

    def _measure(self, part: str) -> Series:
        if part == BETWEEN:
            return self._each(lambda step: (step.before_ns or 0) - _data_before(step))
        if part == GC:
            return self._each(lambda step: step.record.gc_ns if step.record else None)
        if part == OTHER and self.has_device:  # There the GPU waits for collectives that began in another part.
            return self._each(lambda _: None)
        if part == OTHER:
            return self._each(lambda step: step.host_ns - sum(_inside(step).values()) if _is_timed(step) else None)
        inside_ns = self.on_host(part)
        if self.has_device:
            inside_ns = self._each(lambda step: step.device.inside_ns.get(part, 0) if step.device else None)
        return inside_ns + self._each(_data_before) if part == DATA else inside_ns

    def _each(self, figure_of: Callable[[Step], int | None]) -> Series:
        return np.array([math.nan if (figure := figure_of(step)) is None else figure for step in self._steps], float)


def _is_timed(step: Step) -> bool:
    """Only a rank that times its phases times its collections."""
    return step.record is not None and step.record.gc_ns is not None


def _inside(step: Step) -> dict[str, int]:
    return (step.record.inside_ns if step.record else None) or {}


def _data_before(step: Step) -> int:
    return (step.gap_parts or {}).get(DATA, 0)
