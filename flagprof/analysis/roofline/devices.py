"""Roofs: measured ones, and makers' dense peaks. docs/roofline.md lists the sources."""

from __future__ import annotations

import re

from flagprof.analysis.roofline.model import LEVELS, Roofs
from flagprof.errors import FlagprofError
from flagprof.model.counters import Machine

_KINDS = "vector_fp64 vector_fp32 matrix_fp64 matrix_fp32 matrix_tf32 matrix_fp16 matrix_bf16 matrix_fp8 matrix_fp6"
# In the order of _KINDS, with 0 where there is no such unit. NVIDIA's are TFLOP/s; AMD's are FLOPs per clock and CU.
_VOLTA = 7.8, 15.7, 0, 0, 0, 125, 0, 0, 0
_AMPERE = 9.7, 19.5, 19.5, 0, 156, 312, 312, 0, 0
_HOPPER = 33.5, 66.9, 66.9, 0, 494.7, 989.4, 989.4, 1978.9, 0
_B200 = 40, 80, 40, 0, 1100, 2250, 2250, 4500, 4500
_GB200 = 45, 90, 45, 0, 1250, 2500, 2500, 5000, 5000
_PER_CLOCK = {
    "gfx90a": (128, 256, 256, 256, 0, 1024, 1024, 0, 0),
    "gfx942": (128, 256, 256, 256, 1024, 2048, 2048, 4096, 0),
    "gfx950": (128, 256, 128, 256, 0, 4096, 4096, 8192, 16384),
}


def _amd(arch: str, units: float, mhz: float) -> tuple[float, ...]:
    return tuple(flops * units * mhz / 1e6 for flops in _PER_CLOCK[arch])


# Each has a pattern for the name that the driver reports, its TFLOP/s, and its memory's GB/s.
DEVICES: dict[str, tuple[str, tuple[float, ...], float]] = {
    "V100-SXM": (r"V100-(?:SXM2|DGXS)", _VOLTA, 900),
    "A100-SXM-40GB": (r"A100-SXM4-40GB|A100-PG509-200", _AMPERE, 1555),
    "A100-SXM-80GB": (r"A100-SXM4-80GB", _AMPERE, 2039),
    "H100-SXM": (r"H100 80GB HBM3|H100.SXM", _HOPPER, 3350),
    "H200-SXM": (r"\bH200$", _HOPPER, 4800),
    "B200": (r"\bB200\b", _B200, 8000),
    "GB200": (r"\bGB200\b", _GB200, 8000),
    "MI210": (r"MI210", _amd("gfx90a", 104, 1700), 1638),
    "MI250": (r"MI250$", _amd("gfx90a", 104, 1700), 1638),  # One die, which is what a process sees as a GPU.
    "MI250X": (r"MI250X", _amd("gfx90a", 110, 1700), 1638),
    "MI300A": (r"MI300A", _amd("gfx942", 228, 2100), 5300),
    "MI300X": (r"MI300X", _amd("gfx942", 304, 2100), 5300),
    "MI325X": (r"MI325X", _amd("gfx942", 304, 2100), 6000),
    "MI350X": (r"MI350X", _amd("gfx950", 256, 2200), 8000),
    "MI355X": (r"MI355X", _amd("gfx950", 256, 2400), 8000),
}
# For a GPU whose name is as vague as "MI300": by architecture and CUs, the model with the fastest memory.
_FASTEST: dict[tuple[str, float], str] = {
    ("gfx90a", 104): "MI250",
    ("gfx90a", 110): "MI250X",
    ("gfx942", 228): "MI300A",
    ("gfx942", 304): "MI325X",
    ("gfx950", 256): "MI355X",
}
_BENCHMARKS = {f"vector_fp{bits}": f"FP{bits}Flops" for bits in (16, 32, 64)} | {
    f"matrix_{kind}": f"MFMA{name}Flops"
    for kind, name in {"fp6": "F6F4", "fp8": "F8", "fp16": "F16", "bf16": "BF16", "fp32": "F32", "fp64": "F64"}.items()
}


def named(name: str) -> Roofs:
    for known, (_, tflops, gbps) in DEVICES.items():
        if known.lower() == name.lower():
            return _roofs(f"the maker's dense peaks for the {known}", tflops, gbps)
    raise FlagprofError(
        f"--device {name} is not in the table. Choose from {', '.join(DEVICES)}, or give --peak-tflops and --peak-gbps."
    )


def recognised(machine: Machine) -> Roofs:
    """Empty for a GPU that is not known. A slice of a GPU does not get the whole one's roofs."""
    if machine.name and not machine.partitioned and "MIG" not in machine.name:
        for name, (pattern, _, _) in DEVICES.items():
            if re.search(pattern, machine.name):
                return named(name)
    if machine.arch in _PER_CLOCK and machine.compute_units and machine.clock_mhz:
        source = f"the peaks of {machine.compute_units:g} {machine.arch} CUs at {machine.clock_mhz:g} MHz"
        fastest = None if machine.partitioned else _FASTEST.get((machine.arch, machine.compute_units))
        source += f"; the {fastest}'s memory, the fastest such a GPU has (--device names yours)" if fastest else ""
        tflops = _amd(machine.arch, machine.compute_units, machine.clock_mhz)
        return _roofs(source, tflops, DEVICES[fastest][2] if fastest else None)
    return Roofs()


def measured(columns: dict[str, float], path: str) -> Roofs:
    gflops = {kind: columns[name] for kind, name in _BENCHMARKS.items() if name in columns}
    gbps = {level: columns[f"{level}Bw"] for level in LEVELS if f"{level}Bw" in columns}
    return Roofs(f"measured, in {path}", gflops, gbps) if gflops or gbps else Roofs()


def _roofs(source: str, tflops: tuple[float, ...], gbps: float | None) -> Roofs:
    gflops = {kind: round(peak * 1000, 3) for kind, peak in zip(_KINDS.split(), tflops, strict=True) if peak}
    return Roofs(source, gflops, {"HBM": gbps} if gbps else {})
