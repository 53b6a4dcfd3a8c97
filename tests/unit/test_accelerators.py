"""Which accelerator counts as the trainer's, where torch has modules for several."""

import sys
from types import SimpleNamespace

import pytest

from flagprof.capture import accelerators

USED = SimpleNamespace(is_initialized=lambda: True)
UNUSED = SimpleNamespace(is_initialized=lambda: False)
REAL_CUDA = SimpleNamespace(is_initialized=lambda: True, _initialized=True)


@pytest.mark.parametrize(
    ("cuda", "others", "expected"),
    [
        (UNUSED, {"xpu": UNUSED, "mtia": UNUSED}, None),
        (REAL_CUDA, {"abc": USED}, "cuda"),
        (USED, {"xpu": UNUSED}, "cuda"),
        (USED, {"musa": USED}, "musa"),
        (UNUSED, {"hpu": USED}, "hpu"),
        (UNUSED, {"abc": SimpleNamespace(is_available=lambda: True)}, "abc"),
        (UNUSED, {"abc": SimpleNamespace(is_available=lambda: False)}, None),
        (UNUSED, {"abc": SimpleNamespace(is_initialized=lambda: 1 / 0)}, "abc"),
    ],
)
def test_the_device_in_use(monkeypatch, cuda, others, expected):
    bindings = SimpleNamespace(_get_privateuse1_backend_name=lambda: "abc")
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(_C=bindings, **others))
    monkeypatch.setitem(sys.modules, "torch.cuda", cuda)
    device = accelerators.in_use()
    assert (device and device.vendor.device_type) == expected
