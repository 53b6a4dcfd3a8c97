"""Attention is done by separate kernels, which write the whole matrix of scores and read it again."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from flagprof.analysis.explain import products
from flagprof.analysis.explain.case import Case, Proposal

_SHARE_OF_GEMM_SPEED = 0.5
"""What a fused kernel reaches on the FLOPs of the separate products."""
_SHORTEST_SEQUENCE = 128


def find(case: Case) -> Iterator[Proposal]:
    """The products are kept, at a fused kernel's speed. All else that touches the scores goes, with its launches."""
    case.require_gpu()
    case.require_shapes()
    graph = case.graph
    scores = _shapes_of_scores(case)
    if not scores:
        return
    attention = np.zeros(len(graph.edges), bool)
    for each in case.launches:
        attention[each.edges] = any(_as_scores(shape) in scores for shape in each.calls.shapes)
    own = [each for each in case.products if attention[each.edges[0]] or _as_scores(each.result) in scores]
    multiplying = np.zeros(len(graph.edges), bool)
    multiplying[np.concatenate([product.edges for product in own])] = True
    attention |= multiplying

    durations = case.without(attention | graph.launching(attention & ~multiplying))
    rate = products.aligned_rate([each for each in case.products if not attention[each.edges[0]]], own[0].number_type)
    if rate:
        for product in own:
            fused_ns = product.flops / (_SHARE_OF_GEMM_SPEED * rate)
            durations[product.edges] = graph.edges["duration_ns"][product.edges] * fused_ns / product.time_ns
    length = max(length for _, length in scores)
    yield Proposal(
        durations,
        evidence=(
            f"Attention is not fused: {case.count_per_step(attention):,.0f} kernels a step work on scores of "
            f"{length:,} by {length:,}, for {case.time_per_step(attention)}."
        ),
        fix=case.fix(
            "Use scaled_dot_product_attention or FlashAttention.",
            "set --transformer-impl transformer_engine and --attention-backend flash.",
        ),
        ranks=case.ranks_with(attention),
        is_bound=rate is None,
    )


def _shapes_of_scores(case: Case) -> set[tuple[int, int]]:
    """Batches of square matrices that a product makes and a softmax takes."""
    is_softmax = case.graph.labelled("category", "softmax")
    taken = {_as_scores(shape) for each in case.launches if is_softmax[each.edges].any() for shape in each.calls.shapes}
    made = {_as_scores(product.result) for product in case.products if product.batch > 1}
    return {scores for scores in taken & made if scores}


def _as_scores(shape: tuple[int, ...]) -> tuple[int, int] | None:
    """For a batch of square matrices, their number and their side."""
    if len(shape) < 3 or shape[-1] != shape[-2] or shape[-1] < _SHORTEST_SEQUENCE:
        return None
    return math.prod(shape[:-2]), shape[-1]
