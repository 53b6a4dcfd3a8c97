"""The matrix work in a rank's step: its FLOPs by recorded shapes, how much they leave out, and its number type."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from flagprof.analysis.roofline import shapes
from flagprof.analysis.roofline.model import Arithmetic
from flagprof.analysis.roofline.operators import MATRIX_CATEGORIES
from flagprof.model.categories import COMMUNICATION, OTHER
from flagprof.model.summary import Rank
from flagprof.model.verdicts import Completeness

_ARITHMETIC_IN_NAMES = {
    Arithmetic.MATRIX_FP8: re.compile(r"e4m3|e5m2|fp8|nvjet\w*_[qr]{2}[a-z]+_|^Cijk_\w+?_F8"),
    Arithmetic.MATRIX_BF16: re.compile(r"bf16|[bB][fF]loat16|nvjet\w*_t[st][st]_|^Cijk_\w+?_BBS_"),
    Arithmetic.MATRIX_FP16: re.compile(r"fp?16|half_t|h(?:884|1688|16816)gemm|nvjet\w*_h[sh][sh]_|^Cijk_\w+?_HHS_"),
    Arithmetic.MATRIX_TF32: shapes.TF32_KERNEL,
    Arithmetic.MATRIX_FP32: re.compile(r"sgemm|f32f32_f32f32|^Cijk_\w+?_SB_"),
}
"""How the libraries name a kernel's inputs. The first match wins, since a name may give a wider result's type too."""


@dataclass
class MatrixWork:
    """Of one rank, in its mean step."""

    flops: dict[Arithmetic, float] = field(default_factory=dict)
    """Those that were executed by the operators whose shapes can be modelled."""
    unmodelled_share: float = 0
    """Of the time in matrix kernels, the share that has no such operator."""
    unknown_share: float = 0
    """Of the time in computing kernels, the share in those of no known category, which may multiply matrices too."""
    assumptions: list[str] = field(default_factory=list)


def by_shapes(rank: Rank) -> MatrixWork | None:
    """None where the rank has no step to count. A lossy step is left out, since calls are counted by their kernels."""
    lossy = {step.step for step in rank.steps if step.completeness is Completeness.LOSSY}
    steps = [step for step in rank.counted_steps if step.step not in lossy]
    if not steps:
        return None
    rank = replace(rank, steps=steps)
    work = MatrixWork()
    modelled_ns = 0
    for calls, point in shapes.modelled([rank]):
        modelled_ns += calls.matrix_ns
        for arithmetic, flops in point.flops_by_type.items():
            work.flops[arithmetic] = work.flops.get(arithmetic, 0) + (flops or 0) / len(steps)
        if point.assumption:
            work.assumptions.append(point.assumption)

    time_ns: Counter[str] = Counter()
    for name, kernel_ns in _time_by_kernel(rank).items():
        time_ns[rank.category(name)] += kernel_ns
    if matrix_ns := sum(time_ns[category] for category in MATRIX_CATEGORIES):
        work.unmodelled_share = 1 - modelled_ns / matrix_ns
    if time_ns[OTHER]:
        work.unknown_share = time_ns[OTHER] / (time_ns.total() - time_ns[COMMUNICATION])
    return work


def arithmetic_in_names(ranks: Iterable[Rank]) -> Arithmetic | None:
    """The one that the kernels' names give for over half of the time in matrix kernels, if they give one."""
    time_ns: Counter[Arithmetic | None] = Counter()
    for rank in ranks:
        for name, kernel_ns in _time_by_kernel(rank).items():
            if rank.category(name) in MATRIX_CATEGORIES:
                time_ns[_arithmetic_in(rank.names[name])] += kernel_ns
    return next((kind for kind, kind_ns in time_ns.items() if kind_ns > time_ns.total() / 2), None)


def _arithmetic_in(kernel: str) -> Arithmetic | None:
    return next((kind for kind, pattern in _ARITHMETIC_IN_NAMES.items() if pattern.search(kernel)), None)


def _time_by_kernel(rank: Rank) -> Counter[int]:
    """In all its steps, by index into `Rank.names`."""
    time_ns: Counter[int] = Counter()
    for step in rank.steps:
        for name, _, kernel_ns in step.usage.rows():
            time_ns[name] += kernel_ns
    return time_ns
