"""Cambricon's porting aid, after torch_mlu/utils/gpu_migration/migration.py.

It puts the MLU's functions and classes into `torch.cuda`, but no plain values. `ProfilerActivity.CUDA` becomes
`PrivateUse1`, and the autograd profiler takes the device `cuda` for `mlu`.
"""

import torch
from torch_mlu import mlu

vars(torch.cuda).update({name: member for name, member in vars(mlu).items() if callable(member)})
torch.cuda.CUDAGraph = mlu.MLUGraph
torch.profiler.ProfilerActivity.CUDA = torch.profiler.ProfilerActivity.PrivateUse1
_make = torch.autograd.profiler.profile.__init__


def _make_for_mlu(self, *args, use_device=None, **kwargs):
    _make(self, *args, use_device="mlu" if use_device == "cuda" else use_device, **kwargs)


torch.autograd.profiler.profile.__init__ = _make_for_mlu
