"""FLOPs and bytes modelled from operators' input shapes. The bytes are the least possible: each tensor moves once."""

from __future__ import annotations

import re
from collections.abc import Iterable
from math import prod
from typing import NamedTuple

from flagprof.analysis.roofline import attention
from flagprof.analysis.roofline.convolutions import Convolutions, is_convolution
from flagprof.analysis.roofline.model import Arithmetic, Point
from flagprof.analysis.roofline.operators import Calls, Cost, gather
from flagprof.model.categories import categorise
from flagprof.model.choices import MemoryLevel
from flagprof.model.summary import Rank


class _NumberType(NamedTuple):
    arithmetic: Arithmetic
    size_bytes: int


_FP8 = _NumberType(Arithmetic.MATRIX_FP8, 1)
_NUMBER_TYPES = {
    "float": _NumberType(Arithmetic.MATRIX_FP32, 4),
    "double": _NumberType(Arithmetic.MATRIX_FP64, 8),
    "c10::Half": _NumberType(Arithmetic.MATRIX_FP16, 2),
    "c10::BFloat16": _NumberType(Arithmetic.MATRIX_BF16, 2),
    "c10::Float8_e4m3fn": _FP8,
    "c10::Float8_e4m3fnuz": _FP8,
    "c10::Float8_e5m2": _FP8,
    "c10::Float8_e5m2fnuz": _FP8,
}
_NARROWEST_RESULT_BYTES = 2
INPUTS_BEFORE_FACTORS = {
    "aten::mm": 0,
    "aten::bmm": 0,
    "aten::_scaled_mm": 0,
    "aten::addmm": 1,
    "aten::addmm_": 1,
    "aten::_addmm_activation": 1,
    "aten::baddbmm": 1,
}
"""The matrix products. Some take a bias first."""
_GEMM_HELPER = re.compile(r"splitKreduce|PostGSU|^Cijk_[A-Z]+(?:_|$)|epilogue::impl|scal_kernel")
TF32_KERNEL = re.compile(r"tf32|s1688|s168\d*gemm|nvjet\w*_sss_")


def points(ranks: Iterable[Rank], causal: bool = False) -> list[Point]:
    """One for each operator and set of inputs that can be modelled, the longest first."""
    found = [point for _, point in modelled(ranks, causal)]
    return sorted(found, key=lambda point: point.duration_ns or 0, reverse=True)


def modelled(ranks: Iterable[Rank], causal: bool = False) -> list[tuple[Calls, Point]]:
    """The calls that can be modelled, each with its point."""
    all_calls = gather(ranks)
    convolutions = Convolutions(all_calls)
    found = []
    for calls in all_calls:
        try:
            cost = _cost(calls, convolutions, causal)
        except (ValueError, IndexError):  # Shapes that are not those of the operator which we know by this name.
            continue
        number_type = _number_type(calls)
        count = _count(calls)
        if cost and number_type and count:
            found.append((calls, _point(calls, cost, number_type, count)))
    return found


def _cost(calls: Calls, convolutions: Convolutions, causal: bool) -> Cost | None:
    if calls.operator in INPUTS_BEFORE_FACTORS:
        return _product_cost(calls)
    if attention.is_attention(calls.operator):
        return attention.cost(calls, causal)
    if is_convolution(calls.operator):
        return convolutions.cost(calls)
    return None


def _product_cost(calls: Calls) -> Cost | None:
    left, right, *_ = calls.shapes[INPUTS_BEFORE_FACTORS[calls.operator] :]
    *batch, rows, inner = left
    *right_batch, right_inner, columns = right
    if right_batch != batch or right_inner != inner:
        return None
    result_elements = prod(batch) * rows * columns
    return Cost(
        flops=2 * result_elements * inner,
        elements=prod(left) + prod(right) + result_elements,
        inputs=[left, right],
        result_elements=result_elements,
    )


def _count(calls: Calls) -> int:
    """How often the operator was called, going by its kernels."""
    if calls.operator in INPUTS_BEFORE_FACTORS:
        # Products of equal shapes run different kernels, as their operands are transposed or not.
        products = sum(count for name, count in calls.kernels.items() if is_product_kernel(name))
        if products:
            return products
    return min(calls.kernels.values())  # Every call launches each of its kernels at least once.


def is_product_kernel(name: str) -> bool:
    return categorise(name) == "gemm" and not _GEMM_HELPER.search(name)


def _number_type(calls: Calls) -> _NumberType | None:
    """That of the first floating-point input."""
    found = next((_NUMBER_TYPES[name] for name in calls.types if name in _NUMBER_TYPES), None)
    if found and found.arithmetic is Arithmetic.MATRIX_FP32 and any(map(TF32_KERNEL.search, calls.kernels)):
        return found._replace(arithmetic=Arithmetic.MATRIX_TF32)
    return found


def _point(calls: Calls, cost: Cost, number_type: _NumberType, count: int) -> Point:
    other_bytes = (cost.elements - cost.result_elements) * number_type.size_bytes
    result_bytes = cost.result_elements * max(number_type.size_bytes, _NARROWEST_RESULT_BYTES)
    flops = count * cost.flops
    shapes = " ".join("x".join(map(str, shape)) for shape in cost.inputs)
    return Point(
        name=calls.operator,
        duration_ns=calls.time_ns or None,
        flops_by_type={number_type.arithmetic: flops},
        traffic={MemoryLevel.HBM: count * (other_bytes + result_bytes)},
        flops=flops,
        calls=count,
        shapes=f"{shapes} {number_type.arithmetic.number_type}",
        kernels=list(calls.kernels),
        assumption=cost.assumption,
    )
