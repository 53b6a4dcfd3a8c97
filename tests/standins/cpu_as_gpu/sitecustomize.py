"""With this folder on PYTHONPATH, Megatron's and FlagScale's `*_gpt.py` train unedited on a CPU.

Their device calls go to the CPU. Under a stand-in profiler, each call of a GPT model launches one stand-in kernel.
"""

import contextlib
import ctypes
import os
import sys


def send_device_calls_to_the_cpu():
    os.environ["TORCHDYNAMO_DISABLE"] = "1"
    from unittest import mock

    import torch
    from megatron.core import tensor_parallel
    from megatron.plugin.platform import get_platform

    def on_cpu(make):
        return lambda *given, device=None, **more: make(*given, **more)

    for name in ("tensor", "zeros", "ones", "empty", "full", "arange", "rand"):
        setattr(torch, name, on_cpu(getattr(torch, name)))
    torch.Tensor.cuda = torch.Tensor.pin_memory = torch.nn.Module.cuda = lambda self, *_, **__: self
    answers = {
        "current_device": "cpu",
        "device_count": 8,
        "get_rng_state": torch.get_rng_state(),
        "stream": contextlib.nullcontext(),
        "memory_stats": {},
    }
    answers |= dict.fromkeys(("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved"), 0)
    answers |= dict.fromkeys(("set_device", "synchronize", "set_rng_state", "Stream", "current_stream"), mock.DEFAULT)
    for device in (torch.cuda, type(get_platform())):
        for name, answer in answers.items():
            setattr(device, name, mock.MagicMock(return_value=answer))
    tensor_parallel.get_cuda_rng_tracker().fork = lambda *_, **__: contextlib.nullcontext()

    def launch(module, inputs):
        gpu = ctypes.CDLL(None)
        if type(module).__name__ == "GPTModel" and hasattr(gpu, "fakeLaunchKernel"):
            gpu.fakeLaunchKernel(b"gpt_forward")

    torch.nn.modules.module.register_module_forward_pre_hook(launch)


if sys.argv[0].endswith("_gpt.py"):
    send_device_calls_to_the_cpu()
