"""Cambricon, after the branch r2.4_develop of Cambricon/torch_mlu, at 9e95f97.

- torch_mlu/__init__.py: `torch.mlu` is registered as the module of torch's spare device type.
- torch_mlu/profiler/__init__.py: `ProfilerActivity.MLU` is another name for `PrivateUse1`.
- torch_mlu/mlu/graphs.py: `MLUGraph`, `graph` and `is_current_stream_capturing`.
- third_party/kineto_mlu/libkineto/src/CnpapiActivity.cpp: a launch is `cnInvokeKernel`, of type PRIVATEUSE1_RUNTIME.
"""

import fake_device
import kineto_plugin
import torch

__version__ = "1.24.0"

mlu = fake_device.add_to_torch("mlu", fake_device.functions("MLUGraph"))
_ACTIVITIES = torch.profiler.ProfilerActivity
_ACTIVITIES.MLU = _ACTIVITIES.PrivateUse1
kineto_plugin.install(_ACTIVITIES.PrivateUse1, "privateuse1_runtime", "cnInvokeKernel")
