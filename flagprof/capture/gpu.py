"""Waiting for the trainer's accelerator, and asking about its graphs, without ever initialising it."""

from __future__ import annotations

import gc
import sys
import time
from collections.abc import Callable
from typing import Any

from flagprof.capture import accelerators
from flagprof.capture.accelerators import CUDA, Accelerator

_HURRIED_WAIT_S = 5
_POLL_S = 0.01


def cuda() -> Any:
    """`torch.cuda`, if the trainer has begun to use it, and it does not stand for another vendor's device."""
    device = accelerators.in_use()
    if device and device.vendor is CUDA:
        return device.module
    return None


def synchronize(hurried: bool = False) -> None:
    """Wait for launched work. In a failing job a collective may never end, so `hurried` bounds the wait."""
    device = accelerators.in_use()
    if not device or not device.offers("synchronize"):
        return
    if not hurried:
        device.module.synchronize()
        return
    deadline = time.monotonic() + _HURRIED_WAIT_S
    has_finished = _finish_test(device)
    while not has_finished() and time.monotonic() < deadline:
        time.sleep(_POLL_S)


def _finish_test(device: Accelerator) -> Callable[[], bool]:
    """Asking an Ascend's stream waits for torch_npu's queue of launches, with no bound. Asking an event does not."""
    if device.vendor is CUDA:
        return lambda: bool(device.module.current_stream().query())
    if not device.offers("Event"):
        return lambda: True
    event = device.module.Event()
    event.record()
    return lambda: bool(event.query())


def capturing_graph() -> bool:
    """Whether calls are being recorded into a graph, where a synchronize would be an error."""
    device = accelerators.in_use()
    return device is not None and device.is_capturing_graph()


def capturing_graph_on(device: int) -> bool:
    """The same for CUDA, with no call into the runtime on the default stream, which cannot be recorded."""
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
