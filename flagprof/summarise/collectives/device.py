"""Pair the calls of collectives with their kernels."""

from __future__ import annotations

import re
from collections import defaultdict, deque

import numpy as np

from flagprof.model.categories import COMMUNICATION, Rules
from flagprof.model.collectives import (
    Message,
    Operation,
    operation_named,
)
from flagprof.model.events import NONE, PLACED_BY_TIME, Events, Trace
from flagprof.model.links import enclosing
from flagprof.model.timeline import Timeline
from flagprof.summarise.collectives.work import Call, Work, in_categories, own_rows

_PLACED_BY_TIME = re.compile(re.escape(PLACED_BY_TIME))
_GRAPH_LAUNCH = re.compile("GraphLaunch")
_TORCH_CALL = re.compile(r"^[a-z]{1,3}ccl:")


def device_work(timeline: Timeline, calls: list[Call], rules: Rules) -> list[Work]:
    """A call has the kernels that were launched inside it. The calls of a batch share the next launch."""
    trace = timeline.trace
    chosen = in_categories(trace, trace.kernels, rules, COMMUNICATION) & own_rows(timeline, trace.kernels)
    rows = np.flatnonzero(chosen & (timeline.kernel_launch_ns != NONE))
    rows = rows[np.lexsort((trace.kernels["link"][rows], timeline.kernel_launch_ns[rows]))]  # Ids rise in launch order.
    launches = trace.calls[timeline.kernel_call[rows]]
    operations = _operations(trace, trace.kernels[rows], launches)
    if trace.named(launches, _PLACED_BY_TIME).any():  # A kernel's own start does not tell which call it is of.
        return _unpaired(calls, trace.kernels[rows], launches, operations)
    is_replayed = (trace.kernels["graph"][rows] != NONE) | trace.named(launches, _GRAPH_LAUNCH)
    # A stand-in for a launch has no thread, and then only the order in time is known.
    by_thread = not {call.lane for call in calls}.isdisjoint(launches["lane"].tolist())

    waiting: defaultdict[int, deque[Call]] = defaultdict(deque)
    for call in calls:
        waiting[call.lane if by_thread else 0].append(call)
    work: list[Work] = []
    open_call: dict[int, tuple[int, Work]] = {}  # For each thread: when its last call ended, and that call's work.
    for kernel, launch, operation, replayed in zip(trace.kernels[rows], launches, operations, is_replayed, strict=True):
        lane = int(launch["lane"]) if by_thread else 0
        launch_ns = int(launch["start_ns"])
        begun = _take_begun(waiting[lane], launch_ns)
        batch = _batch_for(begun, launch_ns, operation)
        work += [Work([call.message], call.start_ns) for call in begun[: len(begun) - len(batch)]]
        if batch:
            work.append(Work([call.message for call in batch], launch_ns))
            open_call[lane] = batch[-1].end_ns, work[-1]
            _extend(work[-1], kernel)
        elif lane in open_call and launch_ns < open_call[lane][0]:
            _extend(open_call[lane][1], kernel)
        else:
            work.append(Work([Message(operation)], launch_ns, awaits_label=not replayed))
            _extend(work[-1], kernel)
    return work + [Work([call.message], call.start_ns) for left in waiting.values() for call in left]


def _unpaired(calls: list[Call], kernels: Events, launches: Events, operations: list[Operation]) -> list[Work]:
    work = [Work([call.message], call.start_ns) for call in calls]
    for kernel, launch_ns, operation in zip(kernels, launches["start_ns"].tolist(), operations, strict=True):
        work.append(Work([Message(operation)], launch_ns))
        _extend(work[-1], kernel)
    return work


def _take_begun(calls: deque[Call], time_ns: int) -> list[Call]:
    begun = []
    while calls and calls[0].start_ns <= time_ns:
        begun.append(calls.popleft())
    return begun


def _batch_for(begun: list[Call], launch_ns: int, operation: Operation) -> list[Call]:
    """Of the calls since the launch before, the last ones, which this launch served."""
    if not begun:
        return []
    last = begun[-1]
    if launch_ns < last.end_ns:
        return [last]
    if not _may_run_as(last.message.operation, operation):
        return []
    batch: list[Call] = []
    for call in reversed(begun):
        if call.message.group != last.message.group or not _may_run_as(call.message.operation, operation):
            break
        batch.insert(0, call)
    return batch


def _may_run_as(called: Operation, of_kernel: Operation) -> bool:
    if of_kernel is Operation.SEND_RECV:
        return called.is_point_to_point or called in (Operation.ALL_TO_ALL, Operation.GATHER, Operation.SCATTER)
    return of_kernel in (called, Operation.UNKNOWN)


def _extend(work: Work, kernel: Events) -> None:
    start_ns = int(kernel["start_ns"])
    if start_ns == NONE:
        return
    end_ns = start_ns + int(kernel["duration_ns"])
    if work.span:
        work.span = min(work.span[0], start_ns), max(work.span[1], end_ns)
    else:
        work.span = start_ns, end_ns


def _operations(trace: Trace, kernels: Events, launches: Events) -> list[Operation]:
    """By torch's range around each launch, which says more than a kernel's name, and otherwise by that name."""
    ranges = trace.ranges[trace.named(trace.ranges, _TORCH_CALL)]
    launches = launches.copy()
    launches["duration_ns"] = 0
    operations = []
    for name, row in zip(kernels["name"].tolist(), enclosing(launches, ranges).tolist(), strict=True):
        of_range = operation_named(trace.strings[ranges["name"][row]]) if row != NONE else None
        operations.append(of_range or operation_named(trace.strings[name]) or Operation.UNKNOWN)
    return operations
