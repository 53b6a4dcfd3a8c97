"""The requests that `flagprof trigger` leaves for a watched rank, and the rank's answers."""

from __future__ import annotations

import contextlib
from collections import deque

from flagprof.capture.journal import Journal
from flagprof.capture.schedule import Schedule
from flagprof.config.selection import Window
from flagprof.model.records import Request, TriggerRecord
from flagprof.store.requests import OWN_REQUESTS, SHARED_REQUESTS, Inbox

_DOING = "reading a trigger"


class Requests:
    def __init__(self, journal: Journal, schedule: Schedule) -> None:
        self._journal = journal
        self._schedule = schedule
        self._unanswered: deque[Request] = deque()
        """The disk's thread fills this."""
        folder = journal.folder.path
        manifest = journal.manifest
        self._shared = Inbox(folder.parent / SHARED_REQUESTS, manifest.rank, manifest.attempt)
        self._own = Inbox(folder / OWN_REQUESTS, manifest.rank, manifest.attempt)
        """An earlier release's `trigger` writes there."""
        journal.disk.poll(_DOING, self.look)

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

    def look(self) -> None:
        """Only for the disk's thread."""
        with contextlib.suppress(OSError):
            try:
                self._unanswered.extend(self._shared.new_requests())
            except FileNotFoundError:  # NFS may remember for a minute that a folder was missing.
                self._shared.path.mkdir()
        with contextlib.suppress(OSError):  # The first request makes their folder.
            self._unanswered.extend(self._own.new_requests())
