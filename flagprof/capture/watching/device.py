"""The GPU's time in each part of a step, from events that are read once they have passed. Nothing waits for it."""

from __future__ import annotations

import sys
from collections import deque
from dataclasses import dataclass
from statistics import median_low
from time import perf_counter_ns
from typing import Any

from flagprof.capture import accelerators, gpu
from flagprof.capture.accelerators import CUDA, Accelerator
from flagprof.capture.journal import Journal
from flagprof.model.parts import BACKWARD, FORWARD, OTHER
from flagprof.model.records import DeviceRecord

_MOST_COST_SHARE = 0.001
"""Where timing every step would take more of the steps' time, only some are timed."""
_COSTS_KEPT = 3
_MOST_EVENTS = 4096
"""A step with more parts is not timed."""
_MOST_UNREAD_STEPS = 8


@dataclass(slots=True)
class _Mark:
    part: str
    """The one that ends here."""
    event: Any
    host_ns: int
    cost_ns: int


class DeviceClock:
    """A follower of the stopwatch. At its first error it says so, and times nothing more."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.device: int | None = None
        """The GPU that the trainer uses, once that is known."""
        self.peak_bytes: int | None = None
        self._accelerator = Accelerator(CUDA, None)
        """That of `device`."""
        self._has_failed = False
        self._stride = 1
        self._marks: list[_Mark] = []
        """Those of the step that is running. Empty if that is not being timed."""
        self._unread: deque[tuple[int, list[_Mark]]] = deque(maxlen=_MOST_UNREAD_STEPS)
        self._spare_events: list[Any] = []
        self._streams: dict[int, Any] = {}
        """By their handles, since torch takes longer to give the current stream than to record an event."""
        self._cost_shares: deque[float] = deque(maxlen=_COSTS_KEPT)
        """What it took the host to time each of the latest steps, as a share of that step."""

    def step_begins(self, step: int) -> bool:
        """Whether this step is timed."""
        if step % self._stride or self._has_failed or "torch.cuda" not in sys.modules:
            return False
        self._marks = []
        try:
            if self.device is None and not self._find_device():
                return False
            self._mark(OTHER)
        except Exception as error:
            self._fail(error)
        return bool(self._marks)

    def part_ended(self, part: str) -> None:
        if self._marks:
            try:
                self._mark(part)
            except Exception as error:
                self._fail(error)

    def other_was_forward(self) -> None:
        for mark in self._marks:
            if mark.part == OTHER:
                mark.part = FORWARD

    def step_ended(self, step: int) -> None:
        if self._unread:
            self.read_passed()
        if self._marks:
            self._unread.append((step, self._marks))
            self._marks = []

    def step_abandoned(self) -> None:
        self._marks = []

    def read_passed(self) -> None:
        """Write the record of each step that the GPU has got through."""
        try:
            while self._unread and not self._is_capturing() and self._unread[0][1][-1].event.query():
                self._read(*self._unread.popleft())
        except Exception as error:
            self._fail(error)

    def _read(self, step: int, marks: list[_Mark]) -> None:
        began_ns = perf_counter_ns()
        self.peak_bytes = self._accelerator.peak_bytes(self.device or 0)
        record = _record_of(step, marks, self.peak_bytes)
        self._journal.disk.add_record(record)
        self._spare_events += [mark.event for mark in marks]
        cost_ns = perf_counter_ns() - began_ns + sum(mark.cost_ns for mark in marks)
        self._cost_shares.append(cost_ns / max(sum(record.inside_ns.values()), cost_ns, 1))
        if len(self._cost_shares) == _COSTS_KEPT:
            self._stride = _stride_for(median_low(self._cost_shares))

    def _find_device(self) -> bool:
        """An event on a GPU that the trainer does not use would make a context there, which takes its memory."""
        accelerator = accelerators.in_use()
        if not accelerator or not accelerator.offers("Event"):
            return False
        device = accelerator.module.current_device()
        if accelerator.vendor is CUDA:
            is_used = sys.modules["torch"]._C._cuda_hasPrimaryContext(device)
        else:
            is_used = accelerator.peak_bytes(device) != 0
        if is_used:
            self._accelerator = accelerator
            self.device = device
        return self.device is not None

    def _is_capturing(self) -> bool:
        if self._accelerator.vendor is not CUDA:
            return self._accelerator.is_capturing_graph()
        return self.device is not None and gpu.capturing_graph_on(self.device)

    def _stream_to_mark(self) -> Any:
        """The current stream. None while it is recorded into a graph, where an event would have no time."""
        module = self._accelerator.module
        if self._accelerator.vendor is not CUDA:
            return None if self._is_capturing() else module.current_stream(self.device)
        handle = sys.modules["torch"]._C._cuda_getCurrentRawStream(self.device)
        if handle and self._is_capturing():
            return None
        if handle not in self._streams:
            self._streams[handle] = module.current_stream(self.device)
        return self._streams[handle]

    def _mark(self, part: str) -> None:
        began_ns = perf_counter_ns()
        stream = self._stream_to_mark()
        if stream is None or len(self._marks) > _MOST_EVENTS:
            self._marks = []
            return
        event = self._spare_events.pop() if self._spare_events else self._accelerator.module.Event(enable_timing=True)
        event.record(stream)
        now_ns = perf_counter_ns()
        self._marks.append(_Mark(part, event, now_ns, now_ns - began_ns))

    def _fail(self, error: Exception) -> None:
        self._has_failed = True
        self._marks = []
        self._unread.clear()
        with self._journal.tolerating("timing the GPU"):
            raise error


def _stride_for(cost_share: float) -> int:
    """A power of two, so that ranks whose costs differ still have steps in common.

    Beyond 2 it is doubled. Such steps are short, so the rest of watching takes a larger share of them, and even a
    long stride passes quickly.
    """
    stride = 1 << int(cost_share / _MOST_COST_SHARE).bit_length()
    return stride if stride <= 2 else 2 * stride


def _record_of(step: int, marks: list[_Mark], peak_bytes: int | None) -> DeviceRecord:
    first = marks[0]
    times_ns = [0, *(round(first.event.elapsed_time(mark.event) * 1e6) for mark in marks[1:])]
    parts_ns: dict[str, int] = {}
    for mark, start_ns, end_ns in zip(marks[1:], times_ns, times_ns[1:], strict=False):
        parts_ns[mark.part] = parts_ns.get(mark.part, 0) + max(end_ns - start_ns, 0)
    # The GPU is taken to have caught up with the host where it lags least.
    lags_ns = [time_ns - mark.host_ns for mark, time_ns in zip(marks, times_ns, strict=True)]
    least_ns = min(lags_ns)
    backlog_ns = sum(
        lag_ns - least_ns for mark, lag_ns in zip(marks, lags_ns, strict=True) if mark.part in (FORWARD, BACKWARD)
    )
    return DeviceRecord(step, parts_ns, backlog_ns, peak_bytes)
