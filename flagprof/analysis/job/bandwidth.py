"""Bus bandwidth, as nccl-tests defines it: a figure that can be compared across operations and group sizes."""

from __future__ import annotations

from flagprof.model.collectives import Message, Operation

_SPREAD_OVER_MEMBERS = (
    Operation.ALL_GATHER,
    Operation.REDUCE_SCATTER,
    Operation.ALL_TO_ALL,
    Operation.GATHER,
    Operation.SCATTER,
)
_SENT_WHOLE = (Operation.BROADCAST, Operation.REDUCE, Operation.SEND, Operation.RECV)


def bus_bytes(message: Message) -> float | None:
    """The bytes that cross one rank's link. None where the size is not known, or the operation moves no data."""
    if message.bytes is None:
        return None
    if message.operation in _SENT_WHOLE:
        return message.bytes
    members = message.group.size
    if not members:
        return None
    share_of_others = (members - 1) / members
    if message.operation is Operation.ALL_REDUCE:
        return 2 * share_of_others * message.bytes
    if message.operation in _SPREAD_OVER_MEMBERS:
        return share_of_others * message.bytes
    return None
