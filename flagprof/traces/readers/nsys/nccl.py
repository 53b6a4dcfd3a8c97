"""NCCL's own NVTX ranges, whose payloads tell the communicator and the size of each call.

They number ranks within a communicator and never globally, so a label made from them has no members and no peer.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from flagprof.model.collectives import Group, Message, Operation, label, operation_named
from flagprof.model.events import Content
from flagprof.traces.rows import Rows

NCCL_PREFIX = "nccl"

_COMMUNICATOR = "NCCL communicator ID"
_BYTES = "Message size [bytes]"
_PEER = "Peer rank"
_SIZE = "No. of ranks"
_OWN_RANK = "Rank"
_GROUP_BOUNDS = ("ncclGroupStart", "ncclGroupEnd")
_SIZED_BY_ONE_RANK = (
    Operation.ALL_GATHER,
    Operation.REDUCE_SCATTER,
    Operation.ALL_TO_ALL,
    Operation.GATHER,
    Operation.SCATTER,
)


@dataclass
class _Range:
    name: str
    start: int
    end: int
    fields: dict[str, int]


class NcclRanges:
    def __init__(self) -> None:
        self._by_thread: defaultdict[tuple[int, int], list[_Range]] = defaultdict(list)
        self._sizes: dict[int, int] = {}
        """Of each communicator that was made or destroyed while nsys recorded."""
        self._own_ranks: dict[tuple[int, int], int] = {}
        """By process and communicator."""

    def note(self, name: str, start: object, end: object, process: int, thread: int, fields: dict[str, int]) -> None:
        if _COMMUNICATOR in fields and fields.get(_SIZE):
            self._sizes[fields[_COMMUNICATOR]] = fields[_SIZE]
            if _OWN_RANK in fields:
                self._own_ranks[process, fields[_COMMUNICATOR]] = fields[_OWN_RANK]
        is_call = _COMMUNICATOR in fields and _BYTES in fields and operation_named(name) is not None
        if (is_call or name in _GROUP_BOUNDS) and isinstance(start, int) and isinstance(end, int):
            self._by_thread[process, thread].append(_Range(name, start, end, fields))

    def add_labels(self, rows: Rows, except_processes: set[int]) -> None:
        for (process, thread), ranges in self._by_thread.items():
            if process in except_processes:
                continue
            ranges.sort(key=lambda each: each.start)
            for is_bound, batch in itertools.groupby(ranges, lambda each: each.name in _GROUP_BOUNDS):
                if not is_bound:
                    for start, end, message in self._messages(process, list(batch)):
                        rows.add(Content.RANGES, start, end, label(message), process, thread, None)

    def _messages(self, process: int, batch: list[_Range]) -> Iterator[tuple[int, int, Message]]:
        """The calls of one of NCCL's groups, or between two, each with its start and its end."""
        if self._is_all_to_all(process, batch):
            sent = sum(call.fields[_BYTES] for call in batch if operation_named(call.name) is Operation.SEND)
            received = sum(call.fields[_BYTES] for call in batch) - sent
            message = Message(Operation.ALL_TO_ALL, self._group(batch[0]), sent, received_bytes=received)
            yield batch[0].start, batch[-1].end, message
            return
        for call in batch:
            operation = operation_named(call.name) or Operation.UNKNOWN
            group = self._group(call)
            size: int | None = call.fields[_BYTES]
            if operation in _SIZED_BY_ONE_RANK:
                size = call.fields[_BYTES] * group.size if group.size else None
            yield call.start, call.end, Message(operation, group, size)

    def _group(self, call: _Range) -> Group:
        communicator = call.fields[_COMMUNICATOR]
        return Group(name=f"{communicator:x}", size=self._sizes.get(communicator))

    def _is_all_to_all(self, process: int, batch: list[_Range]) -> bool:
        """torch makes one of a send to each rank and a receive from each. No pipeline sends to itself, or to three."""
        communicators = {call.fields[_COMMUNICATOR] for call in batch}
        if len(communicators) > 1 or not all(_PEER in call.fields for call in batch):
            return False
        peers = {call.fields[_PEER] for call in batch}
        calls = {(call.name, call.fields[_PEER]) for call in batch}
        own_rank = self._own_ranks.get((process, communicators.pop()))
        has_each_once = len(calls) == len(batch) > len(peers)
        return has_each_once and (own_rank in peers or len(peers) > 2)
