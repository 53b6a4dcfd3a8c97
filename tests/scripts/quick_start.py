"""Spare a test's trainer the start-up work that no test is about, which is two thirds of its CPU time.

The tensors, autograd, optimizers, collectives and profiler stay torch's own.
"""

import contextlib
import gc
import sys
from types import ModuleType, SimpleNamespace


@contextlib.contextmanager
def imports():
    """Keep the garbage collector away from what is imported in the block, from then until Python exits."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def torch_without_compiler():
    """Import torch, and return it. `torch.compile` does not work afterwards.

    The first optimizer and the first profiler import torch's compiler, which takes as long as torch itself, only to
    tell it what to leave alone. Those few calls are answered here, and any other raises an error.
    """
    with imports():
        import torch
    if "torch._dynamo" in sys.modules:
        return torch
    torch._dynamo = _add_module(
        "torch._dynamo",
        disable=_unchanged,
        assume_constant_result=_unchanged,
        graph_break=lambda: None,
        trace_rules=SimpleNamespace(clear_lru_cache=lambda: None),
    )
    config = _add_module("torch._inductor.config", triton=SimpleNamespace(cudagraphs=False))
    torch._inductor = _add_module("torch._inductor", config=config)
    return torch


def torch_for_launching():
    """Import torch for a process that computes nothing. Its tensors cannot be relied on afterwards."""
    # A quarter of `import torch` goes to these two.
    _add_module("torch._meta_registrations")
    _add_module("torch.export")
    torch_without_compiler()


def _add_module(name, **members):
    module = ModuleType(name)
    vars(module).update(members)
    sys.modules[name] = module
    return module


def _unchanged(function, *_, **__):
    return function
