"""The trainer's GPU, asked about without ever initialising it or importing torch."""

from __future__ import annotations

import gc
import sys
import time
from typing import Any

_HURRIED_WAIT_S = 5
_POLL_S = 0.01


def cuda() -> Any:
    """`torch.cuda`, which is ROCm's and DTK's interface too, if the trainer has begun to use it."""
    module = sys.modules.get("torch.cuda")
    if module and module.is_initialized():
        return module
    return None


def synchronize(hurried: bool = False) -> None:
    """Wait for launched work. In a failing job a collective may never end, so `hurried` bounds the wait."""
    device = cuda()
    if not device:
        return
    if not hurried:
        device.synchronize()
        return
    deadline = time.monotonic() + _HURRIED_WAIT_S
    while not device.current_stream().query() and time.monotonic() < deadline:
        time.sleep(_POLL_S)


def capturing_graph() -> bool:
    """Whether calls are being recorded into a graph, where a synchronize would be an error."""
    device = cuda()
    return bool(device and device.is_current_stream_capturing())


def capturing_graph_on(device: int) -> bool:
    """The same, with no call into the runtime on the default stream, which cannot be recorded."""
    return bool(sys.modules["torch"]._C._cuda_getCurrentRawStream(device)) and capturing_graph()


def uses_graphs() -> bool:
    """Whether the trainer holds a CUDA graph."""
    device = cuda()
    if not device:
        return False
    kinds = (device.CUDAGraph, *device.CUDAGraph.__subclasses__())
    if any(type(holder) in kinds for holder in gc.get_referrers(*kinds)):
        return True
    # Graphs made from C++, or hidden by gc.freeze, still show by their private memory pools.
    return any(any(segment.get("segment_pool_id", ())) for segment in device.memory_snapshot())
