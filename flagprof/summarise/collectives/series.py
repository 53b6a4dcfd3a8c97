"""Give the kernels of a series of calls the labels that one range after them lists."""

from __future__ import annotations

import re
from collections import deque

import numpy as np

from flagprof.model.collectives import SERIES_PREFIX, Message, Operation, parse_series
from flagprof.model.timeline import Timeline
from flagprof.summarise.collectives.work import Work, own_rows

_SERIES = re.compile("^" + SERIES_PREFIX)


def label_series(timeline: Timeline, work: list[Work]) -> list[Work]:
    """Label what is among `work`, which is in launch order. Returns the calls of any series that does not fit."""
    trace = timeline.trace
    ranges = trace.ranges[own_rows(timeline, trace.ranges) & trace.named(trace.ranges, _SERIES)]
    unlabelled = deque(each for each in work if each.awaits_label)
    unpaired = []
    for name, end_ns in np.sort(ranges, order="start_ns")[["name", "start_ns"]].tolist():
        launched = []
        while unlabelled and unlabelled[0].called_ns < end_ns:
            launched.append(unlabelled.popleft())
        messages = parse_series(trace.strings[name])
        if kernels := _kernels_of(messages, launched):
            for kernel, message in zip(kernels, messages, strict=True):
                kernel.messages = [message]
        else:
            unpaired += [Work([message], end_ns) for message in messages]
    return unpaired


def _kernels_of(messages: list[Message], launched: list[Work]) -> list[Work]:
    """One for each message, or none. Kernels whose names give no operation may be the library's, or another's."""
    operations = {message.operation for message in messages}
    for possible in (operations, operations | {Operation.UNKNOWN}):
        kernels = [each for each in launched if each.messages[0].operation in possible]
        if len(kernels) == len(messages) and all(map(_may_be_of, kernels, messages)):
            return kernels
    return []


def _may_be_of(kernel: Work, message: Message) -> bool:
    return kernel.messages[0].operation in (message.operation, Operation.UNKNOWN)
