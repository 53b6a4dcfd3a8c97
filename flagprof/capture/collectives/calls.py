"""What the arguments of torch's `c10d` operators say about a call."""

from __future__ import annotations

import contextlib
import sys
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from flagprof.capture import gpu
from flagprof.model.collectives import Group, Message, Operation, label

_MOST_LABELS = 4096
"""How many are kept for one group. An all-to-all's size may differ in every call."""
_NO_DESCRIPTION = ("", "undefined")


@dataclass(frozen=True)
class _Signature:
    """The numbers are positions among an operator's arguments, which have only ever been added to at the end."""

    operation: Operation
    group: int
    tensors: int = 0
    """The tensor, or the lists of them, whose bytes count."""
    is_one_share: bool = False
    """The tensors are one member's share, since only the root has the whole."""
    received: int | None = None
    peer: int | None = None


SIGNATURES = {
    "allreduce_": _Signature(Operation.ALL_REDUCE, group=1),
    "allreduce_coalesced_": _Signature(Operation.ALL_REDUCE, group=1),
    "allgather_": _Signature(Operation.ALL_GATHER, group=2),
    "_allgather_base_": _Signature(Operation.ALL_GATHER, group=2),
    "allgather_coalesced_": _Signature(Operation.ALL_GATHER, group=2),
    "allgather_into_tensor_coalesced_": _Signature(Operation.ALL_GATHER, group=2),
    "reduce_scatter_": _Signature(Operation.REDUCE_SCATTER, group=2, tensors=1),
    "_reduce_scatter_base_": _Signature(Operation.REDUCE_SCATTER, group=2, tensors=1),
    "reduce_scatter_tensor_coalesced_": _Signature(Operation.REDUCE_SCATTER, group=2, tensors=1),
    "alltoall_": _Signature(Operation.ALL_TO_ALL, group=2, tensors=1, received=0),
    "alltoall_base_": _Signature(Operation.ALL_TO_ALL, group=2, tensors=1, received=0),
    "broadcast_": _Signature(Operation.BROADCAST, group=1),
    "reduce_": _Signature(Operation.REDUCE, group=1),
    "gather_": _Signature(Operation.GATHER, group=2, tensors=1, is_one_share=True),
    "scatter_": _Signature(Operation.SCATTER, group=2, is_one_share=True),
    "barrier": _Signature(Operation.BARRIER, group=1),
    "monitored_barrier_": _Signature(Operation.BARRIER, group=1),
    "send": _Signature(Operation.SEND, group=1, peer=2),
    "recv_": _Signature(Operation.RECV, group=1, peer=2),
    "recv_any_source_": _Signature(Operation.RECV, group=1),
}


class Call(NamedTuple):
    label: str
    works_on_host: bool


class _KnownGroup(NamedTuple):
    group: Group
    is_on_gpu: bool
    is_on_other_accelerator: bool
    calls: dict[tuple[object, ...], Call]
    """Spelling a label takes longer than all the rest, and most calls repeat."""


class Describer:
    def __init__(self) -> None:
        torch = sys.modules["torch"]
        self._plain_types = (torch.Tensor, torch.nn.Parameter)
        self._groups: weakref.WeakKeyDictionary[Any, dict[Any, _KnownGroup | None]] = weakref.WeakKeyDictionary()
        """By process group, and then by device."""

    def describe(self, name: str, process_group: Any, args: tuple[Any, ...]) -> Call | None:
        """None for a call that moves nothing now: in a group of one rank, of stand-in tensors, or into a CUDA graph."""
        signature = SIGNATURES[name]
        tensors = _flattened(args[signature.tensors])
        if not tensors or (type(tensors[0]) not in self._plain_types and _is_stand_in(tensors[0])):
            return None
        device = tensors[0].device
        known = self._known_group(process_group, device)
        if known is None or (known.is_on_gpu and gpu.capturing_graph_on(device.index)):
            return None
        if known.is_on_other_accelerator and gpu.capturing_graph():
            return None
        size = _bytes(tensors)
        received = None if signature.received is None else _bytes(_flattened(args[signature.received]))
        peer = None if signature.peer is None else args[signature.peer]
        key = name, size, received, peer
        call = known.calls.get(key)
        if call is None:
            if len(known.calls) >= _MOST_LABELS:
                known.calls.clear()
            message = _message(signature, known.group, size, received, peer)
            call = known.calls[key] = Call(label(message), known.group.works_on_host)
        return call

    def _known_group(self, process_group: Any, device: Any) -> _KnownGroup | None:
        by_device = self._groups.get(process_group)
        if by_device is None:
            by_device = self._groups[process_group] = {}
        if device not in by_device:
            by_device[device] = None
            if process_group.size() > 1 and device.type != "meta":
                group = _group(process_group, device)
                by_device[device] = _KnownGroup(group, device.type == "cuda", device.type not in ("cuda", "cpu"), {})
        return by_device[device]


def _message(signature: _Signature, group: Group, size: int | None, received: int | None, peer: int | None) -> Message:
    """`peer` is a rank within the group."""
    if signature.operation is Operation.BARRIER:  # Its tensor only chooses the device.
        size = 0
    if signature.is_one_share and size and group.size:
        size *= group.size
    global_peer = None
    if peer is not None and group.ranks and 0 <= peer < len(group.ranks):
        global_peer = group.ranks[peer]
    return Message(signature.operation, group, size, global_peer, received)


def _group(process_group: Any, device: Any) -> Group:
    """A group that was not made through torch.distributed may lack any of these."""
    name = description = ranks = backend = None
    with contextlib.suppress(RuntimeError):
        name = process_group.group_name or None
    with contextlib.suppress(RuntimeError, AttributeError):
        if process_group.group_desc not in _NO_DESCRIPTION:
            description = process_group.group_desc
    with contextlib.suppress(KeyError, ValueError):
        ranks = tuple(sys.modules["torch.distributed"].get_process_group_ranks(process_group))
    with contextlib.suppress(RuntimeError):
        backend = process_group._get_backend(device).name().lower()
    return Group(name, description, ranks, process_group.size(), backend)


def _is_stand_in(tensor: Any) -> bool:
    """A subclass that takes over its own operators, as the compiler's fake tensors do."""
    plain = sys.modules["torch"].Tensor
    return not isinstance(tensor, plain) or type(tensor).__torch_dispatch__ is not plain.__torch_dispatch__


def _flattened(tensors: Any) -> Sequence[Any]:
    if not isinstance(tensors, (list, tuple)):
        return [tensors]
    if tensors and isinstance(tensors[0], list):
        return [tensor for inner in tensors for tensor in inner]
    return tensors


def _bytes(tensors: Sequence[Any]) -> int | None:
    total = 0
    try:
        for tensor in tensors:
            total += tensor.nbytes
    except RuntimeError:  # A sparse tensor has no size that every member agrees on.
        return None
    return total
