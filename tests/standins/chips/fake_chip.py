"""Gives the real torch a stand-in accelerator, which FAKE_CHIP names. FAKE_FAULT says what is wrong with it.

torch calls `load` as it is imported, by the `torch.backends` entry point that torch_npu and torch_musa declare in
their setup.py. Tensors stay on the CPU; only `launch` and the doctor's counter reach the device.
"""

import os
from importlib import import_module

_MODULES = {
    "npu": ["torch_npu"],
    "npu-as-cuda": ["torch_npu", "torch_npu.contrib.transfer_to_npu"],
    "musa": ["torch_musa"],
    "mlu": ["torch_mlu"],
    "mlu-as-cuda": ["torch_mlu", "mlu_migration"],
    "xpu": ["xpu_build"],
    "unlisted": ["unlisted_backend"],
}


def load():
    for name in _MODULES[os.environ["FAKE_CHIP"]]:
        import_module(name)


def launch(name):
    import_module("fake_device").DEVICE.launch(name)
