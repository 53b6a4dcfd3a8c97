import pytest

from flagprof.analysis.roofline.devices import recognised
from flagprof.model.counters import Machine


@pytest.mark.parametrize(
    ("name", "fp16_tflops", "gbps"),
    [
        ("Tesla V100-SXM2-32GB", 125, 900),
        ("NVIDIA A100-SXM4-80GB", 312, 2039),
        ("NVIDIA H100 80GB HBM3", 989.4, 3350),
        ("NVIDIA H200", 989.4, 4800),
        ("NVIDIA B200", 2250, 8000),
        ("NVIDIA GB200", 2500, 8000),
        ("AMD Instinct MI300X", 1307.4, 5300),
        ("AMD Instinct MI355X", 2516.6, 8000),
    ],
)
def test_a_gpu_is_known_by_its_drivers_name(name, fp16_tflops, gbps):
    roofs = recognised(Machine(name=name))
    assert (round(roofs.gflops["matrix_fp16"] / 1000, 1), roofs.gbps) == (fp16_tflops, {"HBM": gbps})


@pytest.mark.parametrize(
    "name", ["NVIDIA H100 PCIe", "NVIDIA H200 NVL", "NVIDIA GH200", "NVIDIA H100 80GB HBM3 MIG 1g.10gb"]
)
def test_a_relative_or_a_slice_borrows_no_roofs(name):
    roofs = recognised(Machine(name=name))
    assert (roofs.gflops, roofs.gbps) == ({}, {})
