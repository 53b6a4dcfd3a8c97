"""Follow each of an Ascend device's tasks back to where the trainer launched it.

An operator puts its work into a queue. A second thread takes it out and calls CANN, which launches the tasks. That
thread may lag by more than a step, so a task's launch is the moment at which it was queued.
"""

from __future__ import annotations

import numpy as np

from flagprof.model.events import NONE, Events, Integers, Mask, distinct, events, joined
from flagprof.model.intervals import parents
from flagprof.model.links import enclosing, link
from flagprof.model.runtimes import CANN_LAUNCH
from flagprof.traces.readers.ascend import decoding

BEFORE_THE_WINDOW = 0
"""The link of a task that was launched before tracing began. Those of launches count from the next."""

_Tables = dict[str, Events]


class Launches:
    """CANN's launches. One may be recorded as a call, as an arrow's start, or as both."""

    def __init__(self, calls: Events, tables: _Tables, names: list[str]) -> None:
        self._tables = tables
        self._calls = _of_one_process(calls)
        self._arrows = _of_one_process(tables[decoding.LAUNCH_STARTS])
        is_launch = self._calls["name"] == (names.index(CANN_LAUNCH) if CANN_LAUNCH in names else NONE)
        # An arrow that begins with a call says no more than that call, which may be no launch.
        call_of_arrow = _same_place(self._arrows, self._calls)
        is_alone = call_of_arrow == NONE
        self._row_of_arrow = np.where(is_alone, len(self._calls) + np.cumsum(is_alone) - 1, call_of_arrow)
        self._rows = joined([self._calls, self._arrows[is_alone]])
        self._is_named = np.append(is_launch, np.zeros(is_alone.sum(), bool))
        self._is_arrow = np.arange(len(self._rows)) >= len(self._calls)

    def of(self, tasks: Events) -> Integers:
        """For each task, a number for its launch, or NONE."""
        by_connection = link(_of_one_process(tasks), self._calls)
        by_arrow = _take(self._row_of_arrow, _follow(tasks, self._tables[decoding.LAUNCH_ENDS], self._arrows))
        return np.where(by_connection != NONE, by_connection, by_arrow)

    def without_task(self, served: Integers) -> tuple[Integers, bool]:
        """The launches that are not among `served`, and whether any of them is known to have had a task."""
        is_idle = self._is_named | self._is_arrow
        is_idle[served[served != NONE]] = False
        # A collective's launch holds those of its helpers, and either may be the one that has the task.
        inner, outer = self._nested()
        is_idle[outer[~is_idle[inner]]] = False
        is_idle[inner] = False
        is_certain = self._is_named.copy()
        is_certain[self._row_of_arrow[np.isin(self._arrows["link"], self._tables[decoding.LAUNCH_ENDS]["link"])]] = True
        return np.flatnonzero(is_idle), bool((is_idle & is_certain).any())

    def count_hollow(self, of_kernels: Integers, of_other_tasks: Integers) -> int:
        """How many launches gave several tasks and no kernel, as a collective does whose own record is missing."""
        is_hollow = np.bincount(of_other_tasks[of_other_tasks != NONE], minlength=len(self._rows)) > 1
        is_hollow[of_kernels[of_kernels != NONE]] = False
        is_hollow[np.concatenate(self._nested())] = False
        return int((is_hollow & self._is_named).sum())

    def _nested(self) -> tuple[Integers, Integers]:
        """The launches that lie inside another, and for each that one."""
        named = np.flatnonzero(self._is_named)
        parent = parents(self._rows[named])
        return named[parent != NONE], named[parent[parent != NONE]]

    def as_queued(self, numbers: Integers) -> Events:
        """These launches on the threads that queued them. One that was queued before tracing began has no start.

        Launches that one operator queued together share that time out, in their order.
        """
        launches = self._rows[numbers]
        launches["duration_ns"] = 0
        dequeues = _of_one_process(self._tables[decoding.DEQUEUES])
        enqueues = _of_one_process(self._tables[decoding.ENQUEUES])
        dequeue = enclosing(launches, dequeues)
        enqueue = _take(link(dequeues, enqueues), dequeue)
        launches["duration_ns"] = self._rows["duration_ns"][numbers]

        rows = np.flatnonzero(enqueue != NONE)
        rows = rows[np.lexsort((launches["start_ns"][rows], enqueue[rows]))]
        queued = enqueues[enqueue[rows]]
        first = np.searchsorted(enqueue[rows], enqueue[rows])
        share_ns = queued["duration_ns"] // (np.searchsorted(enqueue[rows], enqueue[rows], side="right") - first)
        launches["start_ns"][rows] = queued["start_ns"] + share_ns * (np.arange(len(rows)) - first)
        launches["duration_ns"][rows] = share_ns
        launches["lane"][rows] = queued["lane"]
        if len(enqueues):
            is_earlier = _take(dequeues["link"], dequeue) < enqueues["link"].min()
            launches["start_ns"][(dequeue != NONE) & is_earlier] = NONE
        return launches


def operator_starts(tasks: Events, tables: _Tables) -> Events:
    """For each task, the start of the operator from which an arrow leads to it. Without one, it has no start."""
    starts = tables[decoding.OPERATOR_STARTS]
    row = _follow(tasks, tables[decoding.OPERATOR_ENDS], starts)
    result: Events = joined([starts, events(1, start_ns=NONE)])[row]
    return result


def ran_before_all(tasks: Events, is_launched: Mask) -> Mask:
    """Which tasks with no launch ran on their stream before any that has one."""
    result = np.zeros(len(tasks), bool)
    for lane in distinct(tasks["lane"][~is_launched]).tolist():
        on_lane = tasks["lane"] == lane
        if (on_lane & is_launched).any():
            result |= on_lane & (tasks["start_ns"] < tasks["start_ns"][on_lane & is_launched].min())
    return result


def _follow(tasks: Events, arrow_ends: Events, arrow_starts: Events) -> Integers:
    """For each task, the row of the start of the arrow that ends at it, or NONE."""
    start_of_end = link(_of_one_process(arrow_ends), _of_one_process(arrow_starts))
    return _take(start_of_end, _same_place(tasks, arrow_ends))


def _same_place(table: Events, others: Events) -> Integers:
    """For each row, the last of `others` that begins at the same time on the same thread, or NONE."""
    place = ["process", "lane", "start_ns"]
    rows = {key: row for row, key in enumerate(others[place].tolist())}
    return np.array([rows.get(key, NONE) for key in table[place].tolist()], np.int64)


def _take(values: Integers, rows: Integers) -> Integers:
    """NONE where the row is."""
    result: Integers = np.append(values, NONE)[rows]
    return result


def _of_one_process(table: Events) -> Events:
    """The file gives Python, CANN and the device a pid each, though they are one process."""
    table = table.copy()
    table["process"] = 0
    return table
