"""Ranges that are timed on the host's clock and kept beside the trace, for a profiler that may record none."""

from __future__ import annotations

import functools
import threading
import time
from typing import NamedTuple

from flagprof.capture.disk import Disk
from flagprof.model.annotations import STEP_PREFIX
from flagprof.model.records import RangeRecord
from flagprof.store import ranges as ranges_format


class OpenRange(NamedTuple):
    name: str
    thread: int
    start_ns: int


class HostRanges:
    def __init__(self, disk: Disk, capture: str) -> None:
        self._disk = disk
        self._path = ranges_format.path_of(disk.folder.path, capture)
        self._closed: list[RangeRecord] = []

    def open(self, name: str) -> OpenRange:
        return OpenRange(name, threading.get_native_id(), time.time_ns())

    def close(self, opened: OpenRange) -> None:
        self._closed.append(RangeRecord(*opened, time.time_ns()))

    def end_step(self, has_finished: bool) -> None:
        """The step's own range is left out, since `steps.jsonl` has its times."""
        inner = [each for each in self._closed if not each.name.startswith(STEP_PREFIX)]
        self._closed = []
        if has_finished and inner:
            self._disk.run("writing its ranges", functools.partial(ranges_format.append, self._path, inner))
