"""Each step runs a garbage collection, and one call that blocks on each line that ends in `# blocks`.

Without a GPU, the meta device stands in for one. Reading from that raises, after the call has been marked.
"""

import contextlib
import gc
import sys
import warnings

import quick_start

DEVICE = sys.argv[1]
if DEVICE == "meta":
    torch = quick_start.torch_without_compiler()
    sys.modules["flagprof.capture.annotations.annotator"]._uses_gpu = lambda: True
    reading = contextlib.suppress(RuntimeError, NotImplementedError)
else:
    import torch

    reading = contextlib.nullcontext()

KNOWN_ITEM = torch.Tensor.item


class Spy(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        assert function is KNOWN_ITEM is torch.Tensor.item, function
        return "overridden"


def state():
    return dict(vars(torch.Tensor)), dict(vars(torch.cuda.Stream)), list(gc.callbacks), sys.unraisablehook


def step(host, device):
    with reading:
        device.item()  # blocks
    with reading:
        bool(device)  # blocks
    with reading:
        device.cpu()  # blocks
    with reading:
        device.to("cpu", torch.float64)  # blocks
    with reading:
        assert 0 in device  # blocks
    host.to(DEVICE)  # blocks
    device.copy_(host)  # blocks
    host.item()
    host.to(DEVICE, non_blocking=True)
    device.to(torch.float64).to(DEVICE).copy_(device)
    device.copy_(host, True)
    with Spy():
        assert host.item() == "overridden"
    gc.collect()


def main():
    host = torch.zeros(1, requires_grad=True)
    device = torch.zeros(1, device=DEVICE)
    optimizer = torch.optim.SGD([host])
    before = state()
    for _ in range(4):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            step(host.detach(), device)
        if DEVICE == "cuda":
            torch.cuda.current_stream().synchronize()  # blocks on a GPU
            torch.cuda.synchronize()  # blocks on a GPU
        optimizer.step()
    assert state() == before


main()
