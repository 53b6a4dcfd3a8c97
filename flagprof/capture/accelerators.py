"""Which accelerator the trainer uses, asked without ever initialising it or importing torch.

Each vendor gives torch a module like `torch.cuda`, under the name of its device type.
"""

from __future__ import annotations

import sys
from typing import Any, NamedTuple


class Vendor(NamedTuple):
    device_type: str
    """As in `torch.device("npu")` and `torch.npu`."""
    title: str
    """What messages call the device."""
    package: str | None = None
    """What has to be imported for torch to know the device."""
    graph_class: str | None = None


CUDA = Vendor("cuda", "GPU", graph_class="CUDAGraph")
"""ROCm and DTK use this interface too."""
ASCEND = Vendor("npu", "Ascend NPU", "torch_npu", "NPUGraph")
OTHER_VENDORS = (
    ASCEND,
    Vendor("musa", "Moore Threads GPU", "torch_musa", "MUSAGraph"),
    Vendor("mlu", "Cambricon MLU", "torch_mlu", "MLUGraph"),
    Vendor("xpu", "Intel GPU", graph_class="XPUGraph"),
)
_MORE_TYPES_OF_TORCH = ("mtia", "hpu")


class Accelerator(NamedTuple):
    vendor: Vendor
    module: Any
    """`torch.cuda`, `torch.npu` or their like. That of an unlisted vendor may lack any function."""

    def offers(self, name: str) -> bool:
        return hasattr(self.module, name)

    def is_available(self) -> bool:
        """This may wake the driver."""
        return self.offers("is_available") and bool(self.module.is_available())

    def is_in_use(self) -> bool:
        """A device that cannot be asked counts as used, so that its work is never taken for a CPU's."""
        try:
            return bool(self.module.is_initialized()) if self.offers("is_initialized") else self.is_available()
        except Exception:
            return True

    def is_capturing_graph(self) -> bool:
        return self.offers("is_current_stream_capturing") and bool(self.module.is_current_stream_capturing())

    def peak_bytes(self, index: int) -> int | None:
        """The most memory that tensors have held on that device, if its allocator tells."""
        if not self.offers("memory_stats_as_nested_dict"):
            return None
        stats = self.module.memory_stats_as_nested_dict(index)
        return int(stats["allocated_bytes"]["all"]["peak"]) if stats else None


def in_use() -> Accelerator | None:
    """The accelerator that the trainer has begun to use."""
    cuda = sys.modules.get("torch.cuda")
    # Ascend's and Cambricon's porting aids put their own functions into torch.cuda, but leave its flag alone.
    if not getattr(cuda, "_initialized", False):
        for other in _others():
            if other.is_in_use():
                return other
    if cuda and cuda.is_initialized():
        return Accelerator(CUDA, cuda)
    return None


def available() -> Accelerator | None:
    """The accelerator that the trainer uses, or else one that it could use. This may wake the driver."""
    if used := in_use():
        return used
    candidates = [*_others(), Accelerator(CUDA, sys.modules.get("torch.cuda"))]
    return next((each for each in candidates if each.is_available()), None)


def _others() -> list[Accelerator]:
    """All but CUDA that this torch has a module for."""
    torch = getattr(sys.modules.get("torch"), "__dict__", {})
    vendors = {vendor.device_type: vendor for vendor in OTHER_VENDORS}
    unlisted = list(_MORE_TYPES_OF_TORCH)
    if added_type := getattr(torch.get("_C"), "_get_privateuse1_backend_name", None):
        unlisted.append(added_type())
    for device_type in unlisted:
        if device_type in torch and device_type not in vendors:
            vendors[device_type] = Vendor(device_type, f"{device_type} device")
    return [Accelerator(vendor, torch[name]) for name, vendor in vendors.items() if name in torch]
