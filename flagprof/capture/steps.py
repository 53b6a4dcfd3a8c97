"""The step that is running: its times, and its range in the trace."""

from __future__ import annotations

import time
from typing import Any

from flagprof.capture.annotations.annotator import Annotator
from flagprof.capture.backends.base import Backend
from flagprof.capture.collectives.labels import Labels
from flagprof.capture.journal import Journal
from flagprof.capture.phases import Phases
from flagprof.model.annotations import STEP_PREFIX
from flagprof.model.records import StepRecord

_BOOT_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
"""A steady clock, and the one that ROCm's tools use."""


class OpenStep:
    def __init__(self, backend: Backend, journal: Journal, annotator: Annotator) -> None:
        self._backend = backend
        self._journal = journal
        self._annotator = annotator
        self.phases = Phases(backend)
        self.labels = Labels(backend, journal)
        self.number: int | None = None
        """None between steps."""
        self._start_ns = 0
        self._boot_ns = 0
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
                self.phases.enable()
                self.labels.enable()
                self._annotator.begin_step()
        else:
            self.labels.stand_down()
        self._start_ns = time.time_ns()
        self._boot_ns = time.clock_gettime_ns(_BOOT_CLOCK)
        self.number = number

    def end(self) -> StepRecord | None:
        """The step's record, or None if no step is open."""
        number = self.number
        if number is None:
            return None
        host_ns = time.clock_gettime_ns(_BOOT_CLOCK) - self._boot_ns
        record = StepRecord(number, self._start_ns, self._boot_ns, host_ns)
        self._close(record)
        return record

    def abandon(self) -> None:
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
