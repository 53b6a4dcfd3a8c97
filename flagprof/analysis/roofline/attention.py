"""What a fused attention operator costs."""

from __future__ import annotations

import re
from math import prod
from typing import NamedTuple

from flagprof.analysis.roofline.operators import Calls, Cost, Shape

_HEADS_FIRST = re.compile(r"aten::_(?:scaled_dot_product_\w+_attention(?:_backward)?|cudnn_attention_\w+ward)")
_TOKENS_FIRST = re.compile(r"aten::_(?:flash|efficient)_attention_\w+ward|flash_attn(?:_3)?::_flash_attn_[a-z]+ward")
_MASK_AFTER_DROPOUT = re.compile(r"\d[.e]\S* (?:\S+ )*?(?P<mask>True|False|\d+) ")
"""In the inputs' values: the first flag or integer after the first floating-point number, which is the dropout rate."""


class _Sizes(NamedTuple):
    batch: int
    heads: int
    tokens: int
    width: int


def is_attention(operator: str) -> bool:
    return bool(_HEADS_FIRST.fullmatch(operator) or _TOKENS_FIRST.fullmatch(operator))


def cost(calls: Calls, assume_causal: bool) -> Cost:
    is_backward = calls.operator.endswith("backward")
    inputs = calls.shapes[1:4] if is_backward else calls.shapes[:3]  # Backward takes the output's gradient first.
    query, key, value = (_sizes(calls.operator, shape) for shape in inputs)
    recorded_as_causal = _recorded_as_causal(calls)
    is_causal = assume_causal or recorded_as_causal is True

    pairs_per_head = query.tokens * key.tokens
    if is_causal:
        shared = min(query.tokens, key.tokens)
        pairs_per_head -= shared * (shared - 1) // 2
    pairs = query.batch * query.heads * pairs_per_head
    output_elements = query.batch * query.heads * query.tokens * value.width
    elements = sum(prod(shape) for shape in inputs) + output_elements
    # Forward there are two products. Backward repeats the first, and has two gradients for each.
    if is_backward:
        result = Cost(2 * pairs * (3 * query.width + 2 * value.width), 2 * elements, inputs)
    else:
        result = Cost(2 * pairs * (query.width + value.width), elements, inputs)

    if is_causal and not recorded_as_causal:
        result.assumption = "attention is causal"
    elif recorded_as_causal is None:
        result.assumption = "attention has no mask (--causal halves its FLOPs)"
    return result


def _sizes(operator: str, shape: Shape) -> _Sizes:
    if _TOKENS_FIRST.fullmatch(operator):
        batch, tokens, heads, width, *_ = shape
    else:
        batch, heads, tokens, width = shape
    return _Sizes(batch, heads, tokens, width)


def _recorded_as_causal(calls: Calls) -> bool | None:
    """None where the trace does not tell."""
    if calls.operator.startswith("flash_attn_3"):  # Its inputs are in another order.
        return None
    found = _MASK_AFTER_DROPOUT.search(" ".join(calls.values) + " ")
    if found is None:
        return None
    return found["mask"] not in ("False", "0")
