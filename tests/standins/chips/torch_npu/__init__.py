"""Ascend, after Ascend/pytorch at 9e73e70. Each module names the files of torch_npu that it follows.

- __init__.py: torch is kept from loading the package while the package is loading torch.
- _init/registry/backend.py: `torch.npu` is registered as the module of torch's spare device type.
- _init/core/runtime_lifecycle.py: an exit handler shuts the device down.
- csrc/core/npu/NPUStream.cpp: a stream's `query` first waits for the queue of launches. In NPUEvent.cpp, an event's
  does not.
"""

import atexit
import os
from importlib import import_module
from types import SimpleNamespace

__version__ = "2.13.0"

_autoload = os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD", "1")
os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
_fake = import_module("fake_device")
os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = _autoload


def _query_stream():
    _fake.DEVICE.synchronize()
    return True


def _shut_down():
    _fake.DEVICE.is_shut_down = True


_STREAM = {"current_stream": lambda device=None: SimpleNamespace(query=_query_stream)}
npu = _fake.add_to_torch("npu", _fake.functions("NPUGraph") | _STREAM)
profiler = import_module("torch_npu.profiler")
atexit.register(_shut_down)
