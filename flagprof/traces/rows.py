"""Collect events one at a time into the model's tables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np

from flagprof.model.events import NONE, TABLES, Events, Info, Strings, Trace, events, joined

_BATCH = 1 << 16
_MAX_NS = 2**62
_PID_LIMIT = 1 << 22  # Linux's highest pid_max.
_PROCESS_LIMIT = 1 << 30


class Processes(dict[tuple[Hashable, object], int]):
    """The `process` of a (host or run, pid): the pid, moved beyond all real ones where it is already taken."""

    def __missing__(self, key: tuple[Hashable, object]) -> int:
        pid = key[1]
        process, taken = pid if isinstance(pid, int) and 0 <= pid < _PROCESS_LIMIT else 0, set(self.values())
        while process in taken:
            process += _PID_LIMIT
        self[key] = process
        return process


class Rows:
    """A table whose name is not in TABLES is the reader's own, and stays out of the trace."""

    def __init__(self, info: Info) -> None:
        self.info = info
        self.strings = Strings()
        self.processes = Processes()
        self.unreadable = 0
        self.devices: defaultdict[int, set[object]] = defaultdict(set)
        """For each process, the devices that ran its kernels, where the format names them."""
        self._pending: defaultdict[str, list[tuple[Any, ...]]] = defaultdict(list)
        self._done: defaultdict[str, list[Events]] = defaultdict(list)

    def add(
        self, table: str, start: Any, end: Any, name: object, process: int, lane: Any, link: Any, graph: Any = None
    ) -> None:
        """Values are as the file has them. An id of 0 or None is no id. A row that makes no sense is a loss."""
        pending = self._pending[table]
        if table in ("kernels", "copies"):
            start, end = start or 0, end or 0
        text = self.strings["" if name is None else str(name)]
        pending.append((start, end, text, process, lane or 0, link or NONE, graph or NONE))
        if len(pending) >= _BATCH:
            self._flush(table)

    def table(self, name: str) -> Events:
        self._flush(name)
        if len(self._done[name]) != 1:
            self._done[name] = [joined(self._done[name])]
        return self._done[name][0]

    def trace(self) -> Trace:
        for name in list(self._pending):
            self._flush(name)
        tables = {name: self.table(name) for name in TABLES}
        self.info.note_devices(max((len(used - {None}) for used in self.devices.values()), default=0))
        if self.unreadable:
            self.info.losses.append(f"{self.unreadable} unreadable record(s) were skipped")
        return Trace(self.info, list(self.strings), **tables)

    def _flush(self, table: str) -> None:
        if not (rows := self._pending.pop(table, None)):
            return
        try:
            values = np.array(rows, np.int64)
        except (ValueError, TypeError, OverflowError):
            sound = [row for row in rows if all(isinstance(value, int) and abs(value) < 2**63 for value in row)]
            values = np.array(sound, np.int64).reshape(-1, 7)
        values = values[((values[:, :2] > -_MAX_NS) & (values[:, :2] < _MAX_NS)).all(axis=1)]
        self.unreadable += len(rows) - len(values)
        start, end, name, process, lane, link, graph = values.T
        duration = np.maximum(end - start, 0)
        if table in ("kernels", "copies"):  # A tracer that got no timing leaves zeros, or an end before the start.
            untimed = (end < start) | ((start == 0) & ((end == 0) | (end > 10**10)))
            start, duration = np.where(untimed, NONE, start), np.where(untimed, 0, duration)
        columns = {"name": name, "process": process, "lane": lane, "link": link, "graph": graph}
        self._done[table].append(events(len(values), start_ns=start, duration_ns=duration, **columns))
