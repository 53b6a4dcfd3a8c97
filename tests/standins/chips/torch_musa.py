"""Moore Threads, after MooreThreads/torch_musa at 8b583b3.

- torch_musa/__init__.py: `torch.musa` is an attribute of torch, with no entry of that name in `sys.modules`.
  `ProfilerActivity.MUSA` is another name for `PrivateUse1`.
- torch_musa/musa_graph/graphs.py: `MUSAGraph`, `graph` and `is_current_stream_capturing`.
- tests/unittest/profiler/test_profiler_tree.py: a launch is `musaLaunchKernel`.
"""

import sys

import fake_device
import kineto_plugin
import torch

__version__ = "2.7.1"

fake_device.add_to_torch("musa", fake_device.functions("MUSAGraph"))
del sys.modules["torch.musa"]
_ACTIVITIES = torch.profiler.ProfilerActivity
_ACTIVITIES.MUSA = _ACTIVITIES.PrivateUse1
kineto_plugin.install(_ACTIVITIES.PrivateUse1, "musa_runtime", "musaLaunchKernel")
