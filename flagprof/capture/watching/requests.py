"""The requests that `flagprof trigger` leaves in a watched rank's folder, and the rank's answers."""

from __future__ import annotations

import contextlib
from collections import deque

from flagprof.capture.journal import Journal
from flagprof.capture.schedule import Schedule
from flagprof.config.selection import Window
from flagprof.model.records import Request, TriggerRecord

_DOING = "reading a trigger"


class Requests:
    def __init__(self, journal: Journal, schedule: Schedule) -> None:
        self._journal = journal
        self._schedule = schedule
        self._unanswered: deque[Request] = deque()
        """The disk's thread fills this."""
        self._seen: set[str] = set()
        journal.disk.poll(_DOING, self._look)

    def answer(self, step: int) -> None:
        """`step` is about to begin. A late request is refused, so that every rank that captures has the same steps."""
        while self._unanswered:
            with self._journal.tolerating(_DOING):
                request = self._unanswered.popleft()
                window = Window(request.start, request.end)
                accepted = step <= window.start
                if accepted:
                    self._schedule.add(window)
                self._journal.disk.add_record(TriggerRecord(step, request.name, window.start, window.end, accepted))

    def _look(self) -> None:
        with contextlib.suppress(OSError):  # The first request makes their folder.
            self._unanswered.extend(self._journal.folder.new_requests(self._seen))
