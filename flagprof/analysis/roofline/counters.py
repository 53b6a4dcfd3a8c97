"""FLOPs and bytes from AMD's hardware counters, as rocprof-compute defines them."""

from __future__ import annotations

import re
import statistics
from collections.abc import Mapping

from flagprof.analysis.roofline.model import Point, total
from flagprof.model.counters import Dispatch, Machine

Weights = Mapping[str, float]
"""A figure is the sum of these counters, each times its weight."""

LINE_BYTES = {"gfx90a": 64, "gfx940": 128, "gfx941": 128, "gfx942": 128, "gfx950": 128}
NEEDED = re.compile(r"SQ_INSTS_VALU_\w+|SQ_LDS_(?:IDX_ACTIVE|BANK_CONFLICT)|TC[CP]_\w+_sum")
_VECTOR = {"fp16": "F16", "fp32": "F32", "fp64": "F64"}
_MATRIX = _VECTOR | {"bf16": "BF16"}
_NARROW = {"gfx90a": {}, "gfx950": {"fp8": "F8", "fp6": "F6F4"}}
_L2_REQUESTS = "READ", "WRITE", "ATOMIC_WITH_RET", "ATOMIC_WITHOUT_RET"


def points(dispatches: list[Dispatch], machine: Machine, source: str, multiplexed: bool = False) -> list[Point]:
    arch = machine.arch or ""
    known = arch in LINE_BYTES
    work, traffic = (_work(arch), _traffic(arch, machine.lds_banks or 32)) if known else ({}, {})
    means = _means(dispatches) if multiplexed else {}
    found = []
    for dispatch in dispatches:
        counters = means.get((dispatch.name, dispatch.grid), {}) | dispatch.counters
        by_type = {kind: _weigh(weights, counters) for kind, weights in work.items()}
        moved = {level: _weigh(weights, counters) for level, weights in traffic.items()}
        moved["HBM"] = total([moved.get("HBM_read"), moved.get("HBM_write")])
        # Older releases have no counter for the narrow types, which must not hide that a copy does no arithmetic.
        usual = [flops for kind, flops in by_type.items() if kind.partition("_")[2] in _MATRIX]
        flops = sum(filter(None, by_type.values())) or (total(usual) if known else None)
        lengths = [end - start for start, end in dispatch.spans]
        duration_ns = round(statistics.median(lengths)) if lengths else None
        point = Point(dispatch.name, duration_ns, by_type, moved, flops, dispatch.id, source=source)
        point.counters = dispatch.counters
        if len(counters) > len(dispatch.counters):
            point.assumption = "counters are borrowed from other launches of the same kernel and grid"
        found.append(point)
    return found


def _work(arch: str) -> dict[str, Weights]:
    vector = {"ADD": 64, "MUL": 64, "TRANS": 64, "FMA": 128}
    work: dict[str, Weights] = {
        f"vector_{kind}": {f"SQ_INSTS_VALU_{operation}_{suffix}": weight for operation, weight in vector.items()}
        for kind, suffix in _VECTOR.items()
    }
    for kind, suffix in (_MATRIX | _NARROW.get(arch, {"fp8": "F8"})).items():
        work[f"matrix_{kind}"] = {f"SQ_INSTS_VALU_MFMA_MOPS_{suffix}": 512}
    return work


def _traffic(arch: str, lds_banks: float) -> dict[str, Weights]:
    def requests(**weights: int) -> dict[str, float]:
        return {f"TCC_{'EA' if arch == 'gfx90a' else 'EA0'}_{name}_sum": weight for name, weight in weights.items()}

    # RDREQ and WRREQ count requests of every size, so the other terms correct them for those of another size.
    reads = requests(RDREQ=64, RDREQ_32B=-32)
    if arch == "gfx950":
        reads = requests(RDREQ_128B=128, RDREQ_64B=64, RDREQ_32B=32)
    elif arch != "gfx90a":
        reads["TCC_BUBBLE_sum"] = 64
    return {
        "HBM_read": reads,
        "HBM_write": requests(WRREQ=32, WRREQ_64B=32),
        "L2": {f"TCP_TCC_{name}_REQ_sum": LINE_BYTES[arch] for name in _L2_REQUESTS},
        "L1": {"TCP_TOTAL_CACHE_ACCESSES_sum": LINE_BYTES[arch]},
        "LDS": {"SQ_LDS_IDX_ACTIVE": 4 * lds_banks, "SQ_LDS_BANK_CONFLICT": -4 * lds_banks},
    }


def _weigh(weights: Weights, counters: Mapping[str, float]) -> int | None:
    if not weights.keys() <= counters.keys():
        return None
    # Counters come from different passes, so a difference can fall below zero.
    return max(0, round(sum(weight * counters[name] for name, weight in weights.items())))


def _means(dispatches: list[Dispatch]) -> dict[tuple[str, str | None], dict[str, float]]:
    seen: dict[tuple[str, str | None], dict[str, list[float]]] = {}
    for dispatch in dispatches:
        for name, value in dispatch.counters.items():
            seen.setdefault((dispatch.name, dispatch.grid), {}).setdefault(name, []).append(value)
    return {key: {name: statistics.fmean(values) for name, values in each.items()} for key, each in seen.items()}
