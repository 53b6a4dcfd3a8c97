"""Take apart the work that one process gave to several devices."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from flagprof.model.events import NONE, Events, Integers, Mask, Trace, distinct, joined, where
from flagprof.model.links import link


def devices_of(kernels: Events) -> list[int]:
    """The devices that ran any of these kernels, where the format names them."""
    return [device for device in distinct(kernels["device"]).tolist() if device != NONE]


def most_devices(trace: Trace) -> int:
    """The most devices on which one process ran kernels."""
    kernels = trace.kernels
    processes = distinct(kernels["process"]).tolist()
    return max((len(devices_of(where(kernels, kernels["process"] == process))) for process in processes), default=0)


def on_device(trace: Trace, device: int) -> Trace:
    """One device's work, and all that the host did except to launch the work of the others.

    Each kernel and each copy is on exactly one of the devices that ran kernels.
    """
    devices = devices_of(trace.kernels)
    if len(devices) < 2:
        return trace
    is_own_kernel = _settled_devices(trace.kernels, trace.kernels, devices) == device
    is_own_copy = _settled_devices(trace.copies, trace.kernels, devices) == device
    kernels = trace.kernels[is_own_kernel]
    copies = trace.copies[is_own_copy]
    launches_own = _launches(trace.calls, kernels, copies)
    launches_other = _launches(trace.calls, trace.kernels[~is_own_kernel], trace.copies[~is_own_copy])
    return replace(trace, kernels=kernels, copies=copies, calls=trace.calls[launches_own | ~launches_other])


def _launches(calls: Events, kernels: Events, copies: Events) -> Mask:
    result: Mask = link(calls, joined([kernels, copies])) != NONE
    return result


def _settled_devices(work: Events, kernels: Events, devices: list[int]) -> Integers:
    """A row that names none of the devices goes to the one that has its stream, and failing that to the first."""
    result: Integers = work["device"].astype(np.int64)
    is_unsettled = ~np.isin(result, devices)
    for lane in distinct(work["lane"][is_unsettled]).tolist():
        with_stream = devices_of(kernels[kernels["lane"] == lane]) or devices
        result[is_unsettled & (work["lane"] == lane)] = with_stream[0]
    return result
