"""Pair the calls of collectives with the work of a library that needs no GPU."""

from __future__ import annotations

from collections import defaultdict, deque

import numpy as np

from flagprof.model.collectives import (
    HOST_WORK,
    WAIT,
    Message,
    Operation,
    operation_named,
)
from flagprof.model.events import Trace
from flagprof.model.intervals import IntervalSet
from flagprof.model.timeline import Timeline
from flagprof.summarise.collectives.work import Call, Work, own_rows

_ON_HOST_AS = {Operation.REDUCE_SCATTER: Operation.ALL_REDUCE}
"""gloo may do the one by the other."""


def host_work(timeline: Timeline, calls: list[Call]) -> list[Work]:
    """A call has the next of the library's ranges for that operation."""
    trace = timeline.trace
    ranges = trace.ranges[own_rows(timeline, trace.ranges) & trace.named(trace.ranges, HOST_WORK)]
    if not len(ranges):
        return _timed_by_their_waits(trace, calls)
    ranges = np.sort(ranges, order="start_ns", kind="stable")
    waiting: defaultdict[Operation, deque[Call]] = defaultdict(deque)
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


def _timed_by_their_waits(trace: Trace, calls: list[Call]) -> list[Work]:
    """A label that ends with a wait has lasted as long as the work. Any other covers only the call."""
    waits = IntervalSet.of(trace.ranges[trace.named(trace.ranges, WAIT)])
    starts = np.array([call.start_ns for call in calls], np.int64)
    stops = np.array([call.end_ns for call in calls], np.int64)
    return [
        Work([call.message], call.start_ns, (call.start_ns, call.end_ns) if waited_ns else None)
        for call, waited_ns in zip(calls, waits.between(starts, stops), strict=True)
    ]
