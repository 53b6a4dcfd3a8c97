"""After contrib/transfer_to_npu.py and _init/patches/monkey_patches.py.

The public names of `torch.npu` are copied into `torch.cuda`. `torch.profiler` gets the NPU's profiler, which drops
any other's `experimental_config`, and the members `CPU` and `CUDA` of torch's own enum are replaced.
"""

import torch

import torch_npu

vars(torch.cuda).update({name: member for name, member in vars(torch_npu.npu).items() if name[0] != "_"})
torch.cuda.CUDAGraph = torch_npu.npu.NPUGraph


def _profile(*, experimental_config=None, **options):
    if isinstance(experimental_config, torch_npu.profiler._ExperimentalConfig):
        options["experimental_config"] = experimental_config
    return torch_npu.profiler.profile(**options)


torch.profiler.profile = _profile
torch.profiler.tensorboard_trace_handler = torch_npu.profiler.tensorboard_trace_handler
torch.profiler.ProfilerActivity.CPU = torch_npu.profiler.ProfilerActivity.CPU
torch.profiler.ProfilerActivity.CUDA = torch_npu.profiler.ProfilerActivity.NPU
