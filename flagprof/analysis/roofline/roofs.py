"""Which roofs a roofline gets: the user's, else those that were measured beside the counters, else the maker's."""

from __future__ import annotations

from dataclasses import replace

from flagprof.analysis.roofline import devices
from flagprof.analysis.roofline.model import Arithmetic, Roofs
from flagprof.analysis.roofline.question import RooflineQuestion
from flagprof.errors import FlagprofError
from flagprof.model.choices import MemoryLevel
from flagprof.model.counters import Machine
from flagprof.model.workloads import Benchmarks

_BENCHMARK_COLUMNS = {
    Arithmetic.VECTOR_FP16: "FP16Flops",
    Arithmetic.VECTOR_FP32: "FP32Flops",
    Arithmetic.VECTOR_FP64: "FP64Flops",
    Arithmetic.MATRIX_FP6: "MFMAF6F4Flops",
    Arithmetic.MATRIX_FP8: "MFMAF8Flops",
    Arithmetic.MATRIX_FP16: "MFMAF16Flops",
    Arithmetic.MATRIX_BF16: "MFMABF16Flops",
    Arithmetic.MATRIX_FP32: "MFMAF32Flops",
    Arithmetic.MATRIX_FP64: "MFMAF64Flops",
}


def asked_roofs(question: RooflineQuestion, benchmarks: Benchmarks | None) -> Roofs | None:
    """Those of `--device`, or of `--roofs`, whose file has been read as `benchmarks`."""
    if question.device:
        return devices.named(question.device)
    if benchmarks is None:
        return None
    roofs = _measured(benchmarks)
    if roofs is None:
        raise FlagprofError(f"{benchmarks.source} holds no roof. Give the roofline.csv that rocprof-compute wrote.")
    return roofs


def own_roofs(machine: Machine, benchmarks: Benchmarks | None) -> Roofs:
    """Those of the GPU that was recorded."""
    if benchmarks and (roofs := _measured(benchmarks)):
        return roofs
    return devices.recognised(machine)


def with_given_peaks(roofs: Roofs, question: RooflineQuestion) -> Roofs:
    sources = [roofs.source] if roofs.source else []
    if question.peak_tflops:
        roofs = replace(roofs, gflops={Arithmetic.ANY: question.peak_tflops * 1000})
        sources.append("--peak-tflops")
    if question.peak_gbps:
        roofs = replace(roofs, gbps=roofs.gbps | {question.level: question.peak_gbps})
        sources.append("--peak-gbps")
    return replace(roofs, source="; ".join(sources))


def _measured(benchmarks: Benchmarks) -> Roofs | None:
    columns = benchmarks.columns
    gflops = {kind: columns[name] for kind, name in _BENCHMARK_COLUMNS.items() if name in columns}
    gbps = {level: columns[f"{level}Bw"] for level in MemoryLevel if f"{level}Bw" in columns}
    if not gflops and not gbps:
        return None
    return Roofs(f"measured, in {benchmarks.source}", gflops, gbps, benchmarked=True)
