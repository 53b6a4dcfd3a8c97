"""Find all the communication in a trace."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from flagprof.model.categories import Rules
from flagprof.model.collectives import (
    COLLECTIVE_PREFIX,
    Group,
    Message,
    Operation,
    parse_label,
)
from flagprof.model.events import Mask, Trace
from flagprof.model.timeline import Timeline
from flagprof.summarise.collectives.device import device_work
from flagprof.summarise.collectives.host import host_work
from flagprof.summarise.collectives.series import label_series
from flagprof.summarise.collectives.work import Call, Work, own_rows

_LABEL = re.compile("^" + COLLECTIVE_PREFIX)


def find_work(timeline: Timeline, rules: Rules) -> list[Work]:
    """All communication of the process that marks the steps, in the order of its calls."""
    trace = timeline.trace
    if trace.info.world_size == 1:
        return []
    calls = _calls(trace, own_rows(timeline, trace.ranges) & trace.named(trace.ranges, _LABEL))
    on_host = [call for call in calls if call.message.group.works_on_host]
    on_device = [call for call in calls if not call.message.group.works_on_host]
    work = device_work(timeline, on_device, rules)
    work += label_series(timeline, work)
    work += host_work(timeline, on_host)
    if not calls and (only_group := _only_group(trace)):
        for each in work:
            each.messages = [_in_group(message, only_group) for message in each.messages]
    return sorted(work, key=lambda each: each.called_ns)


def _calls(trace: Trace, chosen: Mask) -> list[Call]:
    """In time order. A group of one rank moves nothing."""
    rows = np.sort(trace.ranges[chosen], order="start_ns", kind="stable")
    messages = {index: parse_label(trace.strings[index]) for index in trace.name_indexes(rows)}
    calls = []
    for name, start_ns, duration_ns, lane in rows[["name", "start_ns", "duration_ns", "lane"]].tolist():
        message = messages[name]
        if message and message.group.size != 1:
            calls.append(Call(message, start_ns, start_ns + duration_ns, lane))
    return calls


def _only_group(trace: Trace) -> Group | None:
    """A rank with one process group has made all its collectives in that one."""
    groups = trace.info.groups
    return groups[0] if len(groups) == 1 and groups[0].ranks and groups[0].size != 1 else None


def _in_group(message: Message, group: Group) -> Message:
    """Sends and receives involve only some of the group, and so do kernels of which too little is known."""
    if message.group.size:
        return message
    if message.operation.is_point_to_point or message.operation in (Operation.SEND_RECV, Operation.UNKNOWN):
        return message
    return replace(message, group=group)
