"""An accelerator of a vendor that flagprof has never heard of.

Its module has only what torch/utils/backend_registration.py gives a backend that is written in Python, and
`synchronize`. The real torch then lists `PrivateUse1` as supported, even where FAKE_FAULT=nothing leaves it no tracer.
"""

import fake_device
import kineto_plugin
import torch

_NAMES = ("is_initialized", "is_available", "current_device", "_is_in_bad_fork", "manual_seed_all", "device_count")
_ALL = fake_device.functions("Graph")
fake_device.add_to_torch("abc", {name: _ALL[name] for name in (*_NAMES, "synchronize")})
kineto_plugin.install(torch.profiler.ProfilerActivity.PrivateUse1, "privateuse1_runtime", "abcLaunchKernel")
