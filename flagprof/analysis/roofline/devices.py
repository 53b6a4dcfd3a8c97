"""The makers' dense peaks. docs/roofline.md lists the sources."""

from __future__ import annotations

import re
from dataclasses import dataclass

from flagprof.analysis.roofline.model import Arithmetic, Roofs
from flagprof.errors import FlagprofError
from flagprof.model.choices import MemoryLevel
from flagprof.model.counters import Machine

Peaks = dict[Arithmetic, float]
"""Without the types for which a GPU has no unit."""


def _peaks(**by_name: float) -> Peaks:
    return {Arithmetic(name): peak for name, peak in by_name.items()}


# NVIDIA's, in TFLOP/s.
_VOLTA = _peaks(vector_fp64=7.8, vector_fp32=15.7, matrix_fp16=125)
_AMPERE = _peaks(vector_fp64=9.7, vector_fp32=19.5, matrix_fp64=19.5, matrix_tf32=156, matrix_fp16=312, matrix_bf16=312)
_HOPPER = _peaks(
    vector_fp64=33.5,
    vector_fp32=66.9,
    matrix_fp64=66.9,
    matrix_tf32=494.7,
    matrix_fp16=989.4,
    matrix_bf16=989.4,
    matrix_fp8=1978.9,
)
_B200 = _peaks(
    vector_fp64=40,
    vector_fp32=80,
    matrix_fp64=40,
    matrix_tf32=1100,
    matrix_fp16=2250,
    matrix_bf16=2250,
    matrix_fp8=4500,
    matrix_fp6=4500,
)
_GB200 = _peaks(
    vector_fp64=45,
    vector_fp32=90,
    matrix_fp64=45,
    matrix_tf32=1250,
    matrix_fp16=2500,
    matrix_bf16=2500,
    matrix_fp8=5000,
    matrix_fp6=5000,
)
# AMD's, in FLOPs for each clock cycle and compute unit.
_FLOPS_PER_CYCLE = {
    "gfx90a": _peaks(
        vector_fp64=128, vector_fp32=256, matrix_fp64=256, matrix_fp32=256, matrix_fp16=1024, matrix_bf16=1024
    ),
    "gfx942": _peaks(
        vector_fp64=128,
        vector_fp32=256,
        matrix_fp64=256,
        matrix_fp32=256,
        matrix_tf32=1024,
        matrix_fp16=2048,
        matrix_bf16=2048,
        matrix_fp8=4096,
    ),
    "gfx950": _peaks(
        vector_fp64=128,
        vector_fp32=256,
        matrix_fp64=128,
        matrix_fp32=256,
        matrix_fp16=4096,
        matrix_bf16=4096,
        matrix_fp8=8192,
        matrix_fp6=16384,
    ),
}


def _amd_tflops(arch: str, units: float, mhz: float) -> Peaks:
    return {kind: flops * units * mhz / 1e6 for kind, flops in _FLOPS_PER_CYCLE[arch].items()}


@dataclass(frozen=True)
class _Device:
    pattern: str
    """Finds it in the name that the driver reports."""
    tflops: Peaks
    hbm_gbps: float


_DEVICES = {
    "V100-SXM": _Device(r"V100-(?:SXM2|DGXS)", _VOLTA, hbm_gbps=900),
    "A100-SXM-40GB": _Device(r"A100-SXM4-40GB|A100-PG509-200", _AMPERE, hbm_gbps=1555),
    "A100-SXM-80GB": _Device(r"A100-SXM4-80GB", _AMPERE, hbm_gbps=2039),
    "H100-SXM": _Device(r"H100 80GB HBM3|H100.SXM", _HOPPER, hbm_gbps=3350),
    "H200-SXM": _Device(r"\bH200$", _HOPPER, hbm_gbps=4800),
    "B200": _Device(r"\bB200\b", _B200, hbm_gbps=8000),
    "GB200": _Device(r"\bGB200\b", _GB200, hbm_gbps=8000),
    "MI210": _Device(r"MI210", _amd_tflops("gfx90a", units=104, mhz=1700), hbm_gbps=1638),
    # One die of an MI250 or MI250X, which is what a process sees as a GPU.
    "MI250": _Device(r"MI250$", _amd_tflops("gfx90a", units=104, mhz=1700), hbm_gbps=1638),
    "MI250X": _Device(r"MI250X", _amd_tflops("gfx90a", units=110, mhz=1700), hbm_gbps=1638),
    "MI300A": _Device(r"MI300A", _amd_tflops("gfx942", units=228, mhz=2100), hbm_gbps=5300),
    "MI300X": _Device(r"MI300X", _amd_tflops("gfx942", units=304, mhz=2100), hbm_gbps=5300),
    "MI325X": _Device(r"MI325X", _amd_tflops("gfx942", units=304, mhz=2100), hbm_gbps=6000),
    "MI350X": _Device(r"MI350X", _amd_tflops("gfx950", units=256, mhz=2200), hbm_gbps=8000),
    "MI355X": _Device(r"MI355X", _amd_tflops("gfx950", units=256, mhz=2400), hbm_gbps=8000),
}
_FASTEST_MEMORY: dict[tuple[str, float], str] = {
    ("gfx90a", 104): "MI250",
    ("gfx90a", 110): "MI250X",
    ("gfx942", 228): "MI300A",
    ("gfx942", 304): "MI325X",
    ("gfx950", 256): "MI355X",
}
"""For a GPU whose name is as vague as "MI300": by architecture and compute units, the model with the fastest memory."""


def model_called(name: str, instead: str) -> str:
    """The table's spelling of the user's `--device`. `instead` names the flags to give for a GPU that it lacks."""
    for known in _DEVICES:
        if known.lower() == name.lower():
            return known
    raise FlagprofError(f"--device {name} is not in the table. Choose from {', '.join(_DEVICES)}, or give {instead}.")


def model_of(machine: Machine) -> str | None:
    """The table's name for a whole GPU, going by the name that its driver reports."""
    if not machine.name or machine.partitioned or "MIG" in machine.name:
        return None
    return next((name for name, device in _DEVICES.items() if re.search(device.pattern, machine.name)), None)


def named(name: str) -> Roofs:
    model = model_called(name, instead="--peak-tflops and --peak-gbps")
    device = _DEVICES[model]
    return _roofs(f"the maker's dense peaks for the {model}", device.tflops, device.hbm_gbps)


def recognised(machine: Machine) -> Roofs:
    """Empty for a GPU that is not known. A slice of a GPU does not get the whole one's roofs."""
    if model := model_of(machine):
        return named(model)
    if machine.arch not in _FLOPS_PER_CYCLE or not (machine.arch and machine.compute_units and machine.clock_mhz):
        return Roofs()
    source = f"the peaks of {machine.compute_units:g} {machine.arch} CUs at {machine.clock_mhz:g} MHz"
    tflops = _amd_tflops(machine.arch, machine.compute_units, machine.clock_mhz)
    fastest = _FASTEST_MEMORY.get((machine.arch, machine.compute_units))
    if fastest is None or machine.partitioned:
        return _roofs(source, tflops, None)
    source += f"; the {fastest}'s memory, the fastest such a GPU has (--device names yours)"
    return _roofs(source, tflops, _DEVICES[fastest].hbm_gbps)


def _roofs(source: str, tflops: Peaks, hbm_gbps: float | None) -> Roofs:
    roofs = Roofs(source, gflops={kind: round(peak * 1000, 3) for kind, peak in tflops.items()})
    if hbm_gbps:
        roofs.gbps[MemoryLevel.HBM] = hbm_gbps
    return roofs
