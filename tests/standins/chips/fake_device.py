"""The device behind every stand-in, and the functions that each vendor's module has in common with `torch.cuda`.

It follows what torch_npu/npu/__init__.py, torch_musa/core/_lazy_init.py, torch_mlu/mlu/__init__.py and
torch/xpu/__init__.py agree on: the first call that needs the device initialises it, and a forked child counts as not
initialised. Kernels end only when something waits for them. A misuse that a real device might not survive ends the
process.
"""

import contextlib
import os
import sys
import time
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace

import torch

FAULT = os.environ.get("FAKE_FAULT")
PEAK_BYTES = 3 << 20
LAUNCH_PREFIX = "fake launch "
"""A launch is timed by a range of this name, so that it is on the clock of the host's other events."""


def crash(reason):
    print(f"stand-in device: {reason}", file=sys.stderr, flush=True)
    os.abort()


@dataclass
class Kernel:
    name: str
    has_ended: bool = False


class Device:
    def __init__(self):
        self.kernels = []
        self.is_stuck = False
        """As in a collective whose peer has died."""
        self.is_shut_down = False
        self.graph = None
        """The one that is being recorded."""
        self._process = None

    def is_initialized(self):
        return self._process == os.getpid()

    def touch(self):
        if self.is_shut_down:
            crash("used after its shutdown")
        if self._process not in (None, os.getpid()):
            crash("used in a forked child")
        self._process = os.getpid()

    def launch(self, name):
        self.touch()
        if self.graph:
            self.graph.names.append(name)
            return
        handle = torch._C._autograd._record_function_with_args_enter(f"{LAUNCH_PREFIX}{len(self.kernels)}")
        self.kernels.append(Kernel(name))
        time.sleep(0.0001)
        torch._C._autograd._record_function_with_args_exit(handle)

    def catch_up(self):
        """Whether the device has got through its kernels, which it does unless it is stuck."""
        self.touch()
        if self.graph:
            crash("asked or waited for while a graph is recorded")
        if not self.is_stuck:
            for kernel in self.kernels:
                kernel.has_ended = True
        return not self.is_stuck

    def synchronize(self, device=None):
        if not self.catch_up():
            crash("waited for without a bound, while it is stuck")

    def kernel_launched_by(self, range_name):
        return self.kernels[int(range_name.removeprefix(LAUNCH_PREFIX))]


DEVICE = Device()


class Event:
    """On the device's clock, each kernel takes 1 ms and nothing else takes any time."""

    def __init__(self, enable_timing=False):
        self._is_timed = enable_timing

    def record(self, stream=None):
        DEVICE.touch()
        if DEVICE.graph:
            crash("an event was recorded into a graph")
        self._time_ms = len(DEVICE.kernels)

    def query(self):
        return DEVICE.catch_up()

    def elapsed_time(self, end):
        if not (self._is_timed and end._is_timed):
            raise RuntimeError("an event was made without enable_timing")
        return float(end._time_ms - self._time_ms)


class Graph:
    def __init__(self):
        self.names = []

    def replay(self):
        for name in self.names:
            DEVICE.launch(name)


@contextlib.contextmanager
def _recording(graph):
    DEVICE.graph = graph
    yield
    DEVICE.graph = None


def _current_device():
    DEVICE.touch()
    return 0


def _memory_stats(device=None):
    if not DEVICE.is_initialized():
        return {}
    return {"allocated_bytes": {"all": {"peak": PEAK_BYTES if DEVICE.kernels else 0}}}


def functions(graph_class):
    """The members of a vendor's device module."""
    return {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "is_initialized": DEVICE.is_initialized,
        "_is_in_bad_fork": lambda: False,
        "manual_seed_all": lambda seed: None,
        "current_device": _current_device,
        "get_device_name": lambda device=None: "Stand-in chip",
        "synchronize": DEVICE.synchronize,
        "current_stream": lambda device=None: SimpleNamespace(query=DEVICE.catch_up),
        "is_current_stream_capturing": lambda: DEVICE.graph is not None,
        "memory_stats_as_nested_dict": _memory_stats,
        "Event": Event,
        "graph": _recording,
        graph_class: Graph,
    }


def add_to_torch(device_type, members):
    """As a vendor's package does: rename torch's spare device type, and register a module and hooks for it."""
    module = ModuleType(f"torch.{device_type}")
    vars(module).update(members)
    torch.utils.backend_registration._setup_privateuseone_for_python_backend(device_type, module)
    give_counters(device_type)
    return module


def give_counters(device_type):
    """Have `torch.zeros` on the device give something whose `add_` launches one kernel."""
    zeros = torch.zeros

    def zeros_anywhere(*args, **kwargs):
        if kwargs.get("device") == device_type:
            return SimpleNamespace(add_=lambda _: DEVICE.launch("add"))
        return zeros(*args, **kwargs)

    torch.zeros = zeros_anywhere
