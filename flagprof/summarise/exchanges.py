"""Pair each recorded call of a collective with the work that it caused."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from dataclasses import dataclass, replace

import numpy as np

from flagprof.model.categories import COMMUNICATION, Rules, categorise
from flagprof.model.collectives import (
    COLLECTIVE_PREFIX,
    WAIT_NAME,
    Group,
    Message,
    Operation,
    operation_named,
    parse_label,
)
from flagprof.model.events import NONE, PLACED_BY_TIME, Events, Mask, Trace
from flagprof.model.intervals import IntervalSet
from flagprof.model.links import enclosing
from flagprof.model.timeline import Timeline

HOST_WORK = re.compile(r"^(?:gloo|mpi):")
"""The ranges in which a library that needs no GPU moves the data."""
WAIT = re.compile(f"^{WAIT_NAME}$")
_ON_HOST_AS = {Operation.REDUCE_SCATTER: Operation.ALL_REDUCE}
"""gloo may do the one by the other."""
_PLACED_BY_TIME = re.compile(re.escape(PLACED_BY_TIME))
_LABEL = re.compile("^" + COLLECTIVE_PREFIX)
_TORCH_CALL = re.compile(r"^[a-z]{1,3}ccl:")


@dataclass
class Work:
    """The messages that one kernel, or one piece of work on the host, moved."""

    messages: list[Message]
    called_ns: int
    span: tuple[int, int] | None = None
    """Its start and its end. None where only the call was recorded."""


@dataclass
class _Call:
    message: Message
    start_ns: int
    end_ns: int
    lane: int


def find_work(timeline: Timeline, rules: Rules) -> list[Work]:
    """All communication of the process that marks the steps, in the order of its calls."""
    trace = timeline.trace
    if trace.info.world_size == 1:
        return []
    calls = _calls(trace, _own(timeline, trace.ranges) & trace.named(trace.ranges, _LABEL))
    on_host = [call for call in calls if call.message.group.works_on_host]
    on_device = [call for call in calls if not call.message.group.works_on_host]
    work = _device_work(timeline, on_device, rules) + _host_work(timeline, on_host)
    if not calls and (only_group := _only_group(trace)):
        for each in work:
            each.messages = [_in_group(message, only_group) for message in each.messages]
    return sorted(work, key=lambda each: each.called_ns)


def in_categories(trace: Trace, table: Events, rules: Rules, *categories: str) -> Mask:
    """Which rows are in one of the categories, by their names."""
    by_name = np.zeros(len(trace.strings), bool)
    for index in trace.name_indexes(table):
        by_name[index] = categorise(trace.strings[index], rules) in categories
    result: Mask = by_name[table["name"]]
    return result


def _own(timeline: Timeline, table: Events) -> Mask:
    if not timeline.marks:
        return np.ones(len(table), bool)
    result: Mask = table["process"] == timeline.marks[0].process
    return result


def _calls(trace: Trace, chosen: Mask) -> list[_Call]:
    """In time order. A group of one rank moves nothing."""
    rows = np.sort(trace.ranges[chosen], order="start_ns", kind="stable")
    messages = {index: parse_label(trace.strings[index]) for index in trace.name_indexes(rows)}
    calls = []
    for name, start_ns, duration_ns, lane in rows[["name", "start_ns", "duration_ns", "lane"]].tolist():
        message = messages[name]
        if message and message.group.size != 1:
            calls.append(_Call(message, start_ns, start_ns + duration_ns, lane))
    return calls


def _device_work(timeline: Timeline, calls: list[_Call], rules: Rules) -> list[Work]:
    """A call has the kernels that were launched inside it. The calls of a batch share the next launch."""
    trace = timeline.trace
    chosen = in_categories(trace, trace.kernels, rules, COMMUNICATION) & _own(timeline, trace.kernels)
    rows = np.flatnonzero(chosen & (timeline.kernel_launch_ns != NONE))
    rows = rows[np.lexsort((trace.kernels["start_ns"][rows], timeline.kernel_launch_ns[rows]))]
    launches = trace.calls[timeline.kernel_call[rows]]
    operations = _operations(trace, trace.kernels[rows], launches)
    if (
        calls and trace.named(launches, _PLACED_BY_TIME).any()
    ):  # A kernel's own start does not tell which call it is of.
        return [Work([call.message], call.start_ns) for call in calls] + _device_work(timeline, [], rules)
    # A stand-in for a launch has no thread, and then only the order in time is known.
    by_thread = not {call.lane for call in calls}.isdisjoint(launches["lane"].tolist())

    waiting: defaultdict[int, deque[_Call]] = defaultdict(deque)
    for call in calls:
        waiting[call.lane if by_thread else 0].append(call)
    work: list[Work] = []
    open_call: dict[int, tuple[int, Work]] = {}  # For each thread: when its last call ended, and that call's work.
    for kernel, launch, operation in zip(trace.kernels[rows], launches, operations, strict=True):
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
            work.append(Work([Message(operation)], launch_ns))
            _extend(work[-1], kernel)
    return work + [Work([call.message], call.start_ns) for left in waiting.values() for call in left]


def _take_begun(calls: deque[_Call], time_ns: int) -> list[_Call]:
    begun = []
    while calls and calls[0].start_ns <= time_ns:
        begun.append(calls.popleft())
    return begun


def _batch_for(begun: list[_Call], launch_ns: int, operation: Operation) -> list[_Call]:
    """Of the calls since the launch before, the last ones, which this launch served."""
    if not begun:
        return []
    last = begun[-1]
    if launch_ns < last.end_ns:
        return [last]
    if not _may_run_as(last.message.operation, operation):
        return []
    batch: list[_Call] = []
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


def _host_work(timeline: Timeline, calls: list[_Call]) -> list[Work]:
    """A call has the next of the library's ranges for that operation."""
    trace = timeline.trace
    ranges = trace.ranges[_own(timeline, trace.ranges) & trace.named(trace.ranges, HOST_WORK)]
    if not len(ranges):
        return _timed_by_their_waits(trace, calls)
    ranges = np.sort(ranges, order="start_ns", kind="stable")
    waiting: defaultdict[Operation, deque[_Call]] = defaultdict(deque)
    for call in calls:
        waiting[_ON_HOST_AS.get(call.message.operation, call.message.operation)].append(call)
    work = []
    for name, start_ns, duration_ns in ranges[["name", "start_ns", "duration_ns"]].tolist():
        span = start_ns, start_ns + duration_ns
        operation = operation_named(trace.strings[name]) or Operation.UNKNOWN
        queue = waiting[_ON_HOST_AS.get(operation, operation)]
        if queue and queue[0].start_ns <= start_ns:
            call = queue.popleft()
            work.append(Work([call.message], call.start_ns, span))
        elif not calls:  # Among labelled calls, work without a label is that of a group of one rank.
            work.append(Work([Message(operation)], start_ns, span))
    return work + [Work([call.message], call.start_ns) for left in waiting.values() for call in left]


def _timed_by_their_waits(trace: Trace, calls: list[_Call]) -> list[Work]:
    """A label that ends with a wait has lasted as long as the work. Any other covers only the call."""
    waits = IntervalSet.of(trace.ranges[trace.named(trace.ranges, WAIT)])
    starts = np.array([call.start_ns for call in calls], np.int64)
    stops = np.array([call.end_ns for call in calls], np.int64)
    return [
        Work([call.message], call.start_ns, (call.start_ns, call.end_ns) if waited_ns else None)
        for call, waited_ns in zip(calls, waits.between(starts, stops), strict=True)
    ]


def _only_group(trace: Trace) -> Group | None:
    """A rank with one process group has made all its collectives in that one."""
    groups = trace.info.groups
    return groups[0] if len(groups) == 1 and groups[0].ranks and groups[0].size != 1 else None


def _in_group(message: Message, group: Group) -> Message:
    """Sends and receives involve only some of the group, and so do kernels of which too little is known."""
    if message.operation.is_point_to_point or message.operation in (Operation.SEND_RECV, Operation.UNKNOWN):
        return message
    return replace(message, group=group)
