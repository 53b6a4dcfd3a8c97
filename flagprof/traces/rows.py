"""Collect events one at a time into the model's tables."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flagprof.model.events import NONE, TABLES, Content, Events, Info, Strings, Trace, events, joined

GPU_TABLES = frozenset({Content.KERNELS, Content.COPIES})
MAX_NS = 2**62
"""No real time reaches this, and the sum of two that stay below it fits in 64 bits."""

_BATCH_ROWS = 1 << 16
_VALUES_PER_ROW = 8
_PID_LIMIT = 1 << 22  # Linux's highest pid_max.
_PROCESS_LIMIT = 1 << 30
_DEVICE_NUMBER = re.compile(r"(?:^|\D)([0-9]{1,9})$")
_FIRST_MADE_UP_DEVICE = 10**9
_LONGEST_FROM_ZERO_NS = 10**10
"""GPU work that starts at 0 and ends later than this has lost its start."""
_NO_CUPTI_ID = 2**32 - 1


def known_id(value: object) -> int:
    """CUPTI's id for a stream, an event or a call, or NONE. It writes none as -1, with or without a sign."""
    if isinstance(value, int) and 0 <= value < _NO_CUPTI_ID:
        return value
    return NONE


class Processes(dict[tuple[Hashable, object], int]):
    """Gives each pair of a host or run and a pid its `process`.

    That is the pid itself, unless another pair already has it. Then it is moved beyond all real pids.
    """

    def __missing__(self, key: tuple[Hashable, object]) -> int:
        _scope, pid = key
        process = pid if isinstance(pid, int) and 0 <= pid < _PROCESS_LIMIT else 0
        taken = set(self.values())
        while process in taken:
            process += _PID_LIMIT
        self[key] = process
        return process


class Devices(dict[object, int]):
    """Gives each of a file's names for a device its `device`: the number in which the name ends, as in `Agent 2`."""

    def __init__(self) -> None:
        super().__init__({None: NONE, "": NONE, NONE: NONE})

    def __missing__(self, name: object) -> int:
        match = _DEVICE_NUMBER.search(str(name))
        self[name] = device = int(match[1]) if match else _FIRST_MADE_UP_DEVICE + len(self)
        return device


class Rows:
    """Builds a trace. A table whose name is not in TABLES is the reader's own, and stays out of the trace."""

    def __init__(self, info: Info) -> None:
        self.info = info
        self.strings = Strings()
        self.processes = Processes()
        self.unreadable = 0
        """How many records were skipped."""
        self._devices = Devices()
        self._pending: defaultdict[str, list[tuple[Any, ...]]] = defaultdict(list)
        self._done: defaultdict[str, list[Events]] = defaultdict(list)

    def add(
        self,
        table: str,
        start: Any,
        end: Any,
        name: object,
        process: int,
        lane: Any,
        link: Any,
        graph: Any = None,
        device: object = None,
    ) -> None:
        """Values are as the file has them. An id of 0 or None is no id. A row that makes no sense is a loss."""
        pending = self._pending[table]
        if table in GPU_TABLES:  # GPU work with no timing still counts.
            start = start or 0
            end = end or 0
        name_index = self.strings["" if name is None else str(name)]
        pending.append((start, end, name_index, process, lane or 0, link or NONE, graph or NONE, self._devices[device]))
        if len(pending) >= _BATCH_ROWS:
            self._flush(table)

    def table(self, name: str) -> Events:
        """The rows that have been added to one table so far."""
        self._flush(name)
        if len(self._done[name]) != 1:
            self._done[name] = [joined(self._done[name])]
        return self._done[name][0]

    def trace(self) -> Trace:
        for name in list(self._pending):
            self._flush(name)
        tables = {name: self.table(name) for name in TABLES}
        if self.unreadable:
            self.info.losses.append(f"{self.unreadable} unreadable record(s) were skipped")
        return Trace(self.info, list(self.strings), **tables)

    def _flush(self, table: str) -> None:
        rows = self._pending.pop(table, None)
        if not rows:
            return
        values = _sound_rows(rows)
        self.unreadable += len(rows) - len(values)
        start, end, name, process, lane, link, graph, device = values.T
        duration = np.maximum(end - start, 0)
        if table in GPU_TABLES:  # A tracer that got no timing leaves zeros, or an end before the start.
            has_no_start = (start == 0) & ((end == 0) | (end > _LONGEST_FROM_ZERO_NS))
            is_untimed = has_no_start | (end < start)
            start = np.where(is_untimed, NONE, start)
            duration = np.where(is_untimed, 0, duration)
        columns = {"name": name, "process": process, "lane": lane, "link": link, "graph": graph, "device": device}
        self._done[table].append(events(len(values), start_ns=start, duration_ns=duration, **columns))


def _sound_rows(rows: list[tuple[Any, ...]]) -> NDArray[np.int64]:
    """The rows whose values are all integers, and whose times are possible."""
    try:
        values = np.array(rows, np.int64)
    except (ValueError, TypeError, OverflowError):
        integral = [row for row in rows if all(isinstance(value, int) and abs(value) < 2**63 for value in row)]
        values = np.array(integral, np.int64).reshape(-1, _VALUES_PER_ROW)
    start, end, *_others = values.T
    is_possible = (start > -MAX_NS) & (start < MAX_NS) & (end > -MAX_NS) & (end < MAX_NS)
    sound: NDArray[np.int64] = values[is_possible]
    return sound
