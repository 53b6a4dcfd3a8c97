"""The step that is running: its times, and its range in the trace."""

from __future__ import annotations

import time
from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Any

from flagprof.capture.annotations.annotator import Annotator
from flagprof.capture.backends.base import Backend
from flagprof.capture.collectives.labels import Labels
from flagprof.capture.journal import Journal
from flagprof.capture.phases import Phases
from flagprof.model.annotations import STEP_PREFIX
from flagprof.model.records import StepRecord

if TYPE_CHECKING:
    from flagprof.capture.pending import PendingRecorder
    from flagprof.capture.recorder import Recorder

_BOOT_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
"""A steady clock, and the one that ROCm's tools use."""


def boot_ns() -> int:
    return time.clock_gettime_ns(_BOOT_CLOCK)


class OpenStep:
    def __init__(self, backend: Backend, journal: Journal, annotator: Annotator, phases: Phases) -> None:
        self._backend = backend
        self._journal = journal
        self._annotator = annotator
        self._stopwatch = phases.stopwatch
        self.phases = phases
        self.take_gc_ns: Callable[[], int] | None = None
        """Set on a watched rank."""
        self.labels = Labels(backend, journal)
        self.number: int | None = None
        """None between steps."""
        self._start_ns = 0
        self._boot_ns = 0
        self._before_ns: dict[str, int] = {}
        self._has_range = False
        self._range: Any = None
        self._in_window = False

    def begin(self, number: int, in_window: bool, in_ring: bool) -> None:
        """The step is traced if it is in either."""
        self._in_window = in_window
        if in_window or in_ring:
            self.labels.prepare()
            with self._journal.tolerating("marking a step"):
                self._range = self._backend.open_range(f"{STEP_PREFIX}{number}")
                self._has_range = True
                self.phases.enable(self._backend)
                self.labels.enable()
                self._annotator.begin_step()
        else:
            self.labels.stand_down()
        self._before_ns = self._stopwatch.step_begins()
        self._start_ns = time.time_ns()
        self._boot_ns = boot_ns()
        self.number = number

    def end(self) -> StepRecord | None:
        """The step's record, or None if no step is open."""
        number = self.number
        if number is None:
            return None
        inside_ns = self._stopwatch.step_ends()
        host_ns = boot_ns() - self._boot_ns
        cpu_ns = self._stopwatch.forward_cpu_ns
        gc_ns = self.take_gc_ns() if self.take_gc_ns else None
        record = StepRecord(
            number, self._start_ns, self._boot_ns, host_ns, None, inside_ns, self._before_ns, cpu_ns, gc_ns
        )
        self._close(record)
        return record

    def abandon(self) -> None:
        if self.number is not None:
            self._stopwatch.step_ends()
        if self.number is not None or self._has_range:
            self._close(None)

    def _close(self, record: StepRecord | None) -> None:
        self.number = None
        if self._has_range:
            self._annotator.end_step()
            if not self._in_window:
                self._annotator.stand_down()
            self.labels.disable()
            self.phases.disable()
            with self._journal.tolerating("marking a step"):
                self._backend.close_range(self._take_range())
                self._backend.step_ended(record)

    def _take_range(self) -> Any:
        """Let go of the handle before it is closed, so that it is never closed twice and does not outlive its step."""
        handle = self._range
        self._has_range = False
        self._range = None
        return handle


class Step:
    """Marks one step, and abandons it on an exception."""

    def __init__(self, recorder: Recorder | PendingRecorder, step: int, source: str) -> None:
        self._recorder = recorder
        self._step = step
        self._source = source

    def __enter__(self) -> None:
        self._recorder.begin(self._step, self._source)

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is None:
            self._recorder.end()
        else:
            self._recorder.abandon()
