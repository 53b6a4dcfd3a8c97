"""FLOPs and bytes from AMD's hardware counters, as rocprof-compute defines them."""

from __future__ import annotations

import re
import statistics
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from flagprof.analysis.roofline.model import Arithmetic, HbmDirection, Point, Traffic, total
from flagprof.model.choices import MemoryLevel
from flagprof.model.counters import Dispatch, Machine
from flagprof.model.workloads import Workload

Weights = Mapping[str, float]
"""A figure is the sum of these counters, each times its weight."""

LINE_BYTES = {"gfx90a": 64, "gfx940": 128, "gfx941": 128, "gfx942": 128, "gfx950": 128}
"""The size of a cache line, for each architecture that has formulas."""
NEEDED = re.compile(r"SQ_INSTS_VALU_\w+|SQ_LDS_(?:IDX_ACTIVE|BANK_CONFLICT)|TC[CP]_\w+_sum")
"""The counters that the formulas may use."""

# Each unit and type, with the ending of its counters' names.
_VECTOR = {Arithmetic.VECTOR_FP16: "F16", Arithmetic.VECTOR_FP32: "F32", Arithmetic.VECTOR_FP64: "F64"}
_MATRIX = {
    Arithmetic.MATRIX_FP16: "F16",
    Arithmetic.MATRIX_FP32: "F32",
    Arithmetic.MATRIX_FP64: "F64",
    Arithmetic.MATRIX_BF16: "BF16",
}
_FLOPS_PER_VECTOR_INSTRUCTION = {"ADD": 64, "MUL": 64, "TRANS": 64, "FMA": 128}
_FLOPS_PER_MATRIX_OPERATION = 512
_L2_REQUESTS = "READ", "WRITE", "ATOMIC_WITH_RET", "ATOMIC_WITHOUT_RET"
_USUAL_LDS_BANKS = 32
_BYTES_PER_LDS_BANK = 4


class _Launch(NamedTuple):
    """Dispatches that agree in this are taken to do the same work."""

    name: str
    grid: str | None


def points(workload: Workload, machine: Machine) -> list[Point]:
    """One for each dispatch. On an architecture with no formulas, it has only its duration and its counters."""
    work: dict[Arithmetic, Weights] = {}
    traffic: dict[Traffic, Weights] = {}
    if machine.arch is not None and machine.arch in LINE_BYTES:
        work = _work_formulas(machine.arch)
        traffic = _traffic_formulas(machine.arch, machine.lds_banks or _USUAL_LDS_BANKS)
    means = _mean_counters(workload.dispatches.values()) if workload.multiplexed else {}
    found = []
    for dispatch in workload.dispatches.values():
        counters = means.get(_Launch(dispatch.name, dispatch.grid), {}) | dispatch.counters
        flops_by_type = {kind: _weigh(weights, counters) for kind, weights in work.items()}
        moved_bytes = {level: _weigh(weights, counters) for level, weights in traffic.items()}
        moved_bytes[MemoryLevel.HBM] = total(moved_bytes.get(direction) for direction in HbmDirection)
        point = Point(
            name=dispatch.name,
            duration_ns=_median_duration_ns(dispatch),
            flops_by_type=flops_by_type,
            traffic=moved_bytes,
            flops=_all_flops(flops_by_type),
            dispatch=dispatch.id,
            source=str(workload.source),
            counters=dispatch.counters,
        )
        if len(counters) > len(dispatch.counters):
            point.assumption = "counters are borrowed from other launches of the same kernel and grid"
        found.append(point)
    return found


def _median_duration_ns(dispatch: Dispatch) -> int | None:
    if not dispatch.spans:
        return None
    return round(statistics.median(end - start for start, end in dispatch.spans))


def _all_flops(flops_by_type: dict[Arithmetic, int | None]) -> int | None:
    """The sum of what was measured. It is zero only where all the usual types were measured as zero."""
    measured = sum(flops for flops in flops_by_type.values() if flops)
    if measured:
        return measured
    # Older releases have no counter for the narrow types, which must not hide that a copy does no arithmetic.
    return total(flops_by_type.get(kind) for kind in (*_VECTOR, *_MATRIX))


def _work_formulas(arch: str) -> dict[Arithmetic, Weights]:
    formulas: dict[Arithmetic, Weights] = {}
    for kind, ending in _VECTOR.items():
        formulas[kind] = {
            f"SQ_INSTS_VALU_{operation}_{ending}": flops for operation, flops in _FLOPS_PER_VECTOR_INSTRUCTION.items()
        }
    matrix = dict(_MATRIX)
    if arch != "gfx90a":
        matrix[Arithmetic.MATRIX_FP8] = "F8"
    if arch == "gfx950":
        matrix[Arithmetic.MATRIX_FP6] = "F6F4"
    for kind, ending in matrix.items():
        formulas[kind] = {f"SQ_INSTS_VALU_MFMA_MOPS_{ending}": _FLOPS_PER_MATRIX_OPERATION}
    return formulas


def _traffic_formulas(arch: str, lds_banks: float) -> dict[Traffic, Weights]:
    """The weights are bytes."""
    prefix = "TCC_EA" if arch == "gfx90a" else "TCC_EA0"

    def requests(**weights: int) -> dict[str, float]:
        return {f"{prefix}_{name}_sum": weight for name, weight in weights.items()}

    # RDREQ and WRREQ count requests of every size, so the other terms correct them for those of another size.
    if arch == "gfx90a":
        reads = requests(RDREQ=64, RDREQ_32B=-32)
    elif arch == "gfx950":
        reads = requests(RDREQ_128B=128, RDREQ_64B=64, RDREQ_32B=32)
    else:
        reads = requests(RDREQ=64, RDREQ_32B=-32) | {"TCC_BUBBLE_sum": 64}
    lds_bytes_per_cycle = _BYTES_PER_LDS_BANK * lds_banks
    return {
        HbmDirection.READ: reads,
        HbmDirection.WRITE: requests(WRREQ=32, WRREQ_64B=32),
        MemoryLevel.L2: {f"TCP_TCC_{name}_REQ_sum": LINE_BYTES[arch] for name in _L2_REQUESTS},
        MemoryLevel.L1: {"TCP_TOTAL_CACHE_ACCESSES_sum": LINE_BYTES[arch]},
        MemoryLevel.LDS: {"SQ_LDS_IDX_ACTIVE": lds_bytes_per_cycle, "SQ_LDS_BANK_CONFLICT": -lds_bytes_per_cycle},
    }


def _weigh(weights: Weights, counters: Mapping[str, float]) -> int | None:
    """None where one of the counters is missing."""
    if not weights.keys() <= counters.keys():
        return None
    # Counters come from different passes, so a difference can fall below zero.
    return max(0, round(sum(weight * counters[name] for name, weight in weights.items())))


def _mean_counters(dispatches: Iterable[Dispatch]) -> dict[_Launch, dict[str, float]]:
    samples: dict[_Launch, dict[str, list[float]]] = {}
    for dispatch in dispatches:
        of_launch = samples.setdefault(_Launch(dispatch.name, dispatch.grid), {})
        for name, value in dispatch.counters.items():
            of_launch.setdefault(name, []).append(value)
    return {
        launch: {name: statistics.fmean(values) for name, values in of_launch.items()}
        for launch, of_launch in samples.items()
    }
