"""The categories of torch.profiler's events: which table each goes to, and what a file holds that is not understood."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from flagprof.model.events import Trace

_TABLES = {
    "kernels": r"kernel",
    "copies": r"(?:\w+_)?mem(?:cpy|set)",
    "calls": r"runtime|\w+_(?:runtime|driver)",
    "ranges": r"user_annotation",
    "operators": r"cpu_op|operator",
}
_COUNTER_RANGE = "cuda_profiler_range"
_NO_WORK = re.compile(rf"trace|overhead|python_function|cuda_event|\w+_sync|\w+_user_annotation|{_COUNTER_RANGE}", re.I)
"""Categories that are known, and hold no work that the tables lack."""
_OTHER_RUNTIME = re.compile(r"(?!cuda_|hip_)(\w+)_(?:runtime|driver)")


@functools.lru_cache(256)
def table_of(category: str | None) -> str | None:
    return next((table for table, pattern in _TABLES.items() if re.fullmatch(pattern, category or "", re.I)), None)


class Kinds:
    """What has been seen of one file. Seeing an event twice changes nothing."""

    def __init__(self) -> None:
        self.unknown: defaultdict[str, set[str]] = defaultdict(set)
        """The categories that are not understood, each with the pids of its events."""
        self._categories: set[str] = set()
        self._pids: defaultdict[str, set[str]] = defaultdict(set)
        """By table."""
        self._devices: set[str] = set()

    def note(self, category: str | None, table: str | None, events: Sequence[Any]) -> None:
        """`table` is where the events go, or None if they are left out."""
        category = category or ""
        self._categories.add(category)
        if table is None and _NO_WORK.fullmatch(category):
            return
        pids = set(map(str, {event.pid for event in events}))
        if table is None:
            self.unknown[category] |= pids
        else:
            self._pids[table] |= pids
        if table == "kernels":
            named = {event.args.device for event in events} - {None}
            self._devices |= set(map(str, named)) or pids  # A kernel's pid is its device too.

    def describe(self, trace: Trace) -> None:
        """Put into the trace's `info` whatever keeps it from being `complete`."""
        info = trace.info
        info.counter_mode = _COUNTER_RANGE in self._categories
        if unread := self._unknown_outside_the_host():
            shown = ", ".join(category[:40] or "none" for category in unread[:5])
            info.unread.append(
                f"it has events that flagprof does not read (category: {shown}), which may be an accelerator's work"
            )
        runtimes = {match[1][:40] for category in self._categories if (match := _OTHER_RUNTIME.fullmatch(category))}
        if runtimes:
            notes = info.blind_spots if len(trace.kernels) else info.unread
            notes.append(f"it traces an accelerator ({', '.join(sorted(runtimes))}) whose calls flagprof does not know")
        processes = max(len(self._pids["calls"]), len(self._pids["operators"]))
        if processes > 1:
            info.is_mixed = True
            info.doubts.append(f"{processes} processes are merged in it and are added up; give each rank's own file")
        else:
            info.note_devices(len(self._devices))

    def _unknown_outside_the_host(self) -> list[str]:
        """People add events of their own to the host's threads. Those are no device's work."""
        host = (self._pids["operators"] | self._pids["calls"] | self._pids["ranges"]) - self._pids["kernels"]
        return sorted(category for category, pids in self.unknown.items() if pids - host or table_of(category))
