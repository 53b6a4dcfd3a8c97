"""The steps that a rank only timed. They are kept as columns, and become `Step`s one at a time when asked for."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import overload

import numpy as np

from flagprof.model.events import NONE, Integers, Mask
from flagprof.model.record_columns import ABSENT, ColumnsBuilder, DeviceColumns, StepColumns, figures
from flagprof.model.records import StepRecord
from flagprof.model.step import Step

_STEPS_AT_ONCE = 4096


@dataclass
class TimedSteps:
    """Some of the steps that a rank has timed. Each property has one figure for each of them."""

    host: StepColumns
    device: DeviceColumns
    gaps_ns: Integers
    """For each row of `host`, the time since the step before ended. ABSENT where that step was not recorded."""
    rows: Integers
    """The rows of `host` that are these steps, in the order of their numbers."""

    @classmethod
    def of_records(cls, host: StepColumns, device: DeviceColumns) -> TimedSteps:
        """Of a step that ran twice, the later record counts."""
        rows = _last_of_each(host.step)
        gaps_ns = np.full(len(host.step), ABSENT)
        gaps_ns[rows[1:]] = _gaps_ns(host, rows[:-1], rows[1:])
        return cls(host, device, gaps_ns, rows)

    @classmethod
    def of_steps(cls, steps: Sequence[Step]) -> TimedSteps:
        """For steps that are objects already, as those of a baseline are."""
        host = ColumnsBuilder(StepColumns)
        host.add(
            [step.record or StepRecord(step.step, 0, None, step.host_ns, before_ns=step.gap_parts) for step in steps]
        )
        device = ColumnsBuilder(DeviceColumns)
        device.add([step.device for step in steps if step.device])
        gaps_ns = np.array([ABSENT if step.before_ns is None else step.before_ns for step in steps], np.int64)
        return cls(host.build(), device.build(), gaps_ns, np.arange(len(steps)))

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Step]:
        device_rows = self.device_rows
        for first in range(0, len(self), _STEPS_AT_ONCE):
            batch = slice(first, first + _STEPS_AT_ONCE)
            yield from self._steps(self.rows[batch], device_rows[batch])

    def _steps(self, rows: Integers, device_rows: Integers) -> list[Step]:
        steps = []
        for record, gap_ns in zip(self.host.records(rows), figures(self.gaps_ns, rows), strict=True):
            gap_parts = None if gap_ns is None else record.before_ns
            steps.append(Step(record.step, record.host_ns, before_ns=gap_ns, gap_parts=gap_parts, record=record))
        on_device = np.flatnonzero(device_rows != NONE)
        if len(on_device):
            for index, timed in zip(on_device.tolist(), self.device.records(device_rows[on_device]), strict=True):
                steps[index].device = timed
        return steps

    def only(self, chosen: Mask | Integers | slice) -> TimedSteps:
        return replace(self, rows=self.rows[chosen])

    def numbered(self, numbers: Iterable[int]) -> Mask:
        """Which of the steps have one of these numbers."""
        return np.isin(self.numbers, np.fromiter(numbers, np.int64))

    @property
    def numbers(self) -> Integers:
        return self.host.step[self.rows]

    @property
    def host_ns(self) -> Integers:
        return self.host.host_ns[self.rows]

    @property
    def before_ns(self) -> Integers:
        return self.gaps_ns[self.rows]

    @property
    def gc_ns(self) -> Integers:
        """ABSENT where the phases were not timed."""
        return self.host.gc_ns[self.rows]

    @property
    def device_rows(self) -> Integers:
        """The row of `device`, or NONE where the GPU was not timed."""
        if not len(self.device.step):
            return np.full(len(self), NONE)
        numbers = self.numbers
        timed = _last_of_each(self.device.step)
        nearest = timed[np.searchsorted(self.device.step[timed], numbers).clip(max=len(timed) - 1)]
        return np.where(self.device.step[nearest] == numbers, nearest, NONE)


@dataclass
class MixedSteps(Sequence[Step]):
    """The steps of a rank that has only watched some, in the order of their numbers."""

    captured: list[Step]
    watched: TimedSteps

    def __len__(self) -> int:
        return len(self.captured) + len(self.watched)

    def __iter__(self) -> Iterator[Step]:
        return heapq.merge(self.captured, self.watched, key=lambda step: step.step)

    @overload
    def __getitem__(self, index: int) -> Step: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Step]: ...
    def __getitem__(self, index: int | slice) -> Step | Sequence[Step]:
        return list(self)[index]


def _last_of_each(numbers: Integers) -> Integers:
    """For each distinct number, from the lowest, the last row that has it."""
    rows = np.argsort(numbers, kind="stable")
    in_order = numbers[rows]
    is_last = np.ones(len(rows), bool)
    is_last[:-1] = in_order[:-1] != in_order[1:]
    return rows[is_last]


def _gaps_ns(host: StepColumns, earlier: Integers, later: Integers) -> Integers:
    """`StepRecord.gap_since` for pairs of rows. ABSENT where their steps do not follow each other."""
    gaps_ns = host.start_ns[later] - host.start_ns[earlier]
    has_boot = host.boot_ns != ABSENT
    np.subtract(host.boot_ns[later], host.boot_ns[earlier], out=gaps_ns, where=has_boot[later] & has_boot[earlier])
    gaps_ns -= host.host_ns[earlier]
    gaps_ns[host.step[later] != host.step[earlier] + 1] = ABSENT
    return gaps_ns
