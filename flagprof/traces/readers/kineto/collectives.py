"""torch's own records of collectives and process groups."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flagprof.model.collectives import (
    COLLECTIVE_PREFIX,
    SERIES_PREFIX,
    Group,
    Message,
    Operation,
    label,
    operation_named,
    parse_label,
)
from flagprof.model.events import NONE, Events, Trace, joined
from flagprof.model.links import enclosing
from flagprof.traces.readers.kineto.schema import Args

RECORD_NAME = "record_param_comms"
RECORDS = "collective records"
"""The reader's own table, whose rows are named by their labels."""

_LABEL = re.compile("^" + COLLECTIVE_PREFIX)
_SERIES = re.compile("^" + SERIES_PREFIX)
_NO_DESCRIPTION = "undefined"
_COUNTED_BY_OUTPUT = (Operation.ALL_GATHER, Operation.GATHER)
_WITHOUT_ROOT = (Operation.ALL_REDUCE, Operation.ALL_GATHER, Operation.REDUCE_SCATTER, Operation.BARRIER)
_ELEMENT_BYTES = {
    1: r"byte|char|bool|u?int8|qu?int8|float8\w*|float4\w*x2",
    2: r"half|bfloat16|short|u?int16",
    4: r"float|int|u?int32|qint32|complexhalf",
    8: r"double|long|u?int64|complexfloat",
    16: r"complexdouble",
}


def label_of(args: Args) -> str | None:
    """None for a record that names no collective, as that of a `wait` and any before torch 2.2."""
    operation = operation_named(args.collective) if isinstance(args.collective, str) else None
    if operation is None:
        return None
    ranks = _ranks(args.group_ranks)
    group = Group(_text(args.group_name), _description(args.group_description), ranks, _count(args.group_size))
    input_bytes = _bytes(args.input_elements, args.dtype)
    output_bytes = _bytes(args.output_elements, args.dtype)
    if operation is Operation.SEND:
        return label(Message(operation, group, input_bytes, peer=_count(args.destination)))
    if operation is Operation.RECV:
        return label(Message(operation, group, output_bytes, peer=_count(args.source)))
    message = Message(operation, group, input_bytes, sequence=_count(args.sequence))
    if operation is Operation.ALL_TO_ALL:
        return label(replace(message, received_bytes=output_bytes))
    if operation in _COUNTED_BY_OUTPUT:
        return label(replace(message, bytes=_whole_bytes(input_bytes, output_bytes, group)))
    if operation is Operation.SCATTER:
        return label(replace(message, bytes=_whole_bytes(output_bytes, input_bytes, group)))
    return label(message)


def caller_of(args: Args) -> int | None:
    """The global rank that made the record. Where a call has a peer or a root, the record holds that instead."""
    if operation_named(str(args.collective)) not in _WITHOUT_ROOT:
        return None
    ranks = _ranks(args.group_ranks)
    position = _count(args.group_rank)
    if ranks is None or position is None or position >= len(ranks):
        return None
    return ranks[position]


def groups_in(distributed_info: dict[str, Any]) -> list[Group]:
    """The process groups of the rank that wrote the file."""
    listed = distributed_info.get("pg_config")
    if not isinstance(listed, list):
        return []
    groups = []
    for entry in listed:
        if isinstance(entry, dict):
            ranks = _ranks(entry.get("ranks"))
            size = len(ranks) if ranks else _count(entry.get("pg_size"))
            groups.append(Group(_text(entry.get("pg_name")), _description(entry.get("pg_desc")), ranks, size))
    return groups


def add_records(trace: Trace, records: Events) -> None:
    """Make each record a range. They take the place of flagprof's labels for the same calls."""
    if not len(records):
        return
    _complete_members(trace, records)
    labels = np.flatnonzero(trace.named(trace.ranges, _LABEL))
    around = enclosing(records, trace.ranges[labels])
    replaced = labels[around[around != NONE]]
    replaced = np.append(replaced, np.flatnonzero(trace.named(trace.ranges, _SERIES)))
    trace.ranges = joined([np.delete(trace.ranges, replaced), records])


def _complete_members(trace: Trace, records: Events) -> None:
    """A record's list of members may be empty or cut short. The file's list of groups has them all."""
    listed = {group.name: group for group in trace.info.groups if group.ranks}
    for index in trace.name_indexes(records):
        message = parse_label(trace.strings[index])
        if message is None or message.group.ranks is not None:
            continue
        known = listed.get(message.group.name)
        if known and message.group.size in (None, known.size):
            trace.strings[index] = label(replace(message, group=known))


def _whole_bytes(part: int | None, whole: int | None, group: Group) -> int | None:
    """Only the root of a gather or a scatter has the whole buffer, and some releases record one rank's part for it."""
    if part and group.size:
        return part * group.size
    return whole


def _bytes(elements: object, dtype: object) -> int | None:
    count = _count(elements)
    if count is None or not isinstance(dtype, str):
        return None
    for size, pattern in _ELEMENT_BYTES.items():
        if re.fullmatch(pattern, dtype, re.I):
            return count * size
    return None


def _ranks(value: object) -> tuple[int, ...] | None:
    """From a list, or from its text. None where it is empty or has an ellipsis."""
    items: Sequence[object] = []
    if isinstance(value, str):
        items = [item.strip() for item in value.strip("[]").split(",")]
    elif isinstance(value, list):
        items = value
    ranks = tuple(rank for rank in map(_count, items) if rank is not None)
    return ranks if ranks and len(ranks) == len(items) else None


def _description(value: object) -> str | None:
    return None if value == _NO_DESCRIPTION else _text(value)


def _text(value: object) -> str | None:
    return str(value) if isinstance(value, (str, int)) and value != "" else None


def _count(value: object) -> int | None:
    text = str(value)
    return int(text) if text.isascii() and text.isdigit() and len(text) <= 17 else None
