"""The last few steps of a backend that traces all the time, from which a capture can begin in the past."""

from __future__ import annotations

from collections import deque

from flagprof.capture.backends.base import Backend
from flagprof.capture.journal import Journal
from flagprof.config.selection import RING_STEPS
from flagprof.model.records import StepRecord


class Ring:
    def __init__(self, backend: Backend, journal: Journal) -> None:
        self._backend = backend
        self._journal = journal
        self.is_on = False
        self.records: deque[StepRecord] = deque(maxlen=RING_STEPS)
        """Those of the last steps that no capture has taken. It is empty while the ring is off."""

    def start(self) -> None:
        """The ring stays off where the backend has none. Raises whatever the backend raises."""
        if self._backend.start_ring():
            self.records.clear()
            self.is_on = True

    def add(self, record: StepRecord) -> None:
        if self.is_on:
            self.records.append(record)

    def take(self) -> list[StepRecord]:
        records = list(self.records)
        self.records.clear()
        return records

    def stop(self, hurried: bool) -> None:
        if self.is_on:
            self.is_on = False
            self.records.clear()
            with self._journal.tolerating("stopping the profiler"):
                self._backend.stop_ring(hurried)
