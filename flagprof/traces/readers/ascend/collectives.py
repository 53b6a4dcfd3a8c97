"""What each of HCCL's collectives says about itself, as a label around its launch."""

from __future__ import annotations

import re

from flagprof.model.collectives import HCCL, Group, Message, Operation, label, operation_named
from flagprof.model.events import NONE, Events
from flagprof.traces.readers.ascend import tasks
from flagprof.traces.readers.ascend.decoding import Decoder, Facts

_GROUP_THREAD = re.compile(r"Group (.+?) (?:Aicpu )?Communication")
_ELEMENT_BYTES = {
    1: r"U?INT8|HIF8|FP8\w*",
    2: r"U?INT16|B?FP16",
    4: r"U?INT32|FP32",
    8: r"U?INT64|FP64",
    16: r"INT128",
}
_COUNTED_WHOLE = (Operation.ALL_REDUCE, Operation.BROADCAST, Operation.REDUCE, Operation.SEND, Operation.RECV)
_COUNTED_BY_RANK = (Operation.ALL_GATHER, Operation.REDUCE_SCATTER, Operation.SCATTER)
"""HCCL's count is one rank's part. That of an all-to-all or of a batch does not give its bytes."""
_UNEVEN = re.compile("(?:Gather|Scatter)V", re.I)


def labels_of(collectives: Events, decoder: Decoder, groups: list[Group]) -> list[str]:
    """`groups` are those that the recording lists, under the names of their communicators."""
    names = list(decoder.strings)
    all_facts = list(decoder.facts)
    listed = {group.name: group for group in groups}
    labels = []
    for name, process, lane, detail in collectives[["name", "process", "lane", "detail"]].tolist():
        plain_name, digits = tasks.collective_named(names[name])
        facts = all_facts[detail]
        thread = _GROUP_THREAD.fullmatch(decoder.thread_names.get((process, lane), ""))
        group_name = thread[1] if thread else digits
        size = facts.group_size if facts.group_size > 0 else None
        group = listed.get(group_name) or Group(group_name, size=size, backend=HCCL if thread else None)
        operation = operation_named(plain_name) or Operation.UNKNOWN
        moved = None if _UNEVEN.search(plain_name) else _bytes(operation, facts, group)
        labels.append(label(Message(operation, group, moved)))
    return labels


def _bytes(operation: Operation, facts: Facts, group: Group) -> int | None:
    size = next((size for size, pattern in _ELEMENT_BYTES.items() if re.fullmatch(pattern, facts.data_type)), None)
    if size is None or facts.elements in (NONE, 0):
        return None
    if operation in _COUNTED_WHOLE:
        return facts.elements * size
    if operation in _COUNTED_BY_RANK and group.size:
        return facts.elements * size * group.size
    return None
