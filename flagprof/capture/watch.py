"""The requests that `flagprof trigger` leaves in a watched rank's folder."""

from __future__ import annotations

import contextlib
from collections import deque

from flagprof.capture.disk import Disk
from flagprof.model.records import Request


class Watch:
    def __init__(self, disk: Disk) -> None:
        self._folder = disk.folder
        self.requests: deque[Request] = deque()
        """To be answered."""
        self._seen: set[str] = set()
        disk.poll("reading a trigger", self._look)

    def _look(self) -> None:
        with contextlib.suppress(OSError):  # The first request makes their folder.
            self.requests.extend(self._folder.new_requests(self._seen))
