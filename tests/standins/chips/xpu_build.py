"""Intel: what a build of torch for XPU has, and the CPU's lacks. It follows pytorch/pytorch.

- torch/xpu/__init__.py and graphs.py: the module is there in every build, with `XPUGraph` in the newer ones.
- torch/csrc/autograd/init.cpp: `XPU` is a supported activity only where Kineto was built for it. The real
  torch/autograd/profiler.py then refuses to trace the device. FAKE_FAULT=untraceable is such a build.
- torch/csrc/profiler/kineto_shim.cpp: `xpu_runtime` comes only with that activity.
"""

import fake_device
import kineto_plugin
import torch

vars(torch.xpu).update(fake_device.functions("XPUGraph"))
fake_device.give_counters("xpu")
_ACTIVITIES = torch.profiler.ProfilerActivity
if fake_device.FAULT != "untraceable":
    for _module in (torch.autograd, torch.autograd.profiler):
        _module._supported_activities = lambda: {_ACTIVITIES.CPU, _ACTIVITIES.XPU}
    kineto_plugin.install(_ACTIVITIES.XPU, "xpu_runtime", "urEnqueueKernelLaunch")
