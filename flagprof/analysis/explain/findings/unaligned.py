"""Matrix products are slow, because a side is no multiple of 16 bytes."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from flagprof.analysis.explain import products
from flagprof.analysis.explain.case import Case, Proposal
from flagprof.analysis.explain.graph import Role

_SLOWER_BY = 1.5
_UNALIGNED_KERNEL = re.compile(r"(?:tensorop|wmma)\w*(?:f16|_h\d+gemm)\w*_align[12]\b")


def find(case: Case) -> Iterator[Proposal]:
    case.require_gpu()
    graph = case.graph
    durations = graph.durations
    slow = np.zeros(len(durations), bool)
    sizes = set()
    for product in case.products:
        rate = products.aligned_rate(case.products, product.number_type)
        if (
            rate
            and product.is_large
            and product.unaligned_sizes
            and product.time_ns > _SLOWER_BY * product.flops / rate
        ):
            durations[product.edges] *= product.flops / rate / product.time_ns
            slow[product.edges] = True
            sizes.update(product.unaligned_sizes)
    if not sizes:
        yield from _by_kernel_names(case)
        return
    slower_by = graph.durations[slow].sum() / durations[slow].sum()
    yield Proposal(
        durations,
        evidence=(
            f"Products with a side of {' or '.join(f'{size:,}' for size in sorted(sizes)[:3])} take "
            f"{case.time_per_step(slow)} a step, {slower_by:.1f} times as long as at the speed of the aligned ones."
        ),
        fix=_fix(case),
        ranks=case.ranks_with(slow),
    )


def _by_kernel_names(case: Case) -> Iterator[Proposal]:
    """Without shapes it is not known how fast they could be."""
    graph = case.graph
    kernels = graph.having(Role.COMPUTE)
    names = [name for name in graph.texts_in("name", kernels) if _UNALIGNED_KERNEL.search(name)]
    if not names:
        case.require_shapes()
        return
    slow = kernels & graph.labelled("name", *names)
    evidence = f"Kernels for unaligned products take {case.time_per_step(slow)} a step: {case.longest('name', slow)}."
    yield Proposal(case.without(slow), evidence, _fix(case), case.ranks_with(slow), is_bound=True)


def _fix(case: Case) -> str:
    return case.fix(
        "Pad that size to a multiple of 64.", "a vocabulary is padded by --make-vocab-size-divisible-by 128."
    )
