"""Sort kernels and operators into categories by name, for NVIDIA, AMD and Hygon libraries alike."""

from __future__ import annotations

import functools
import re

Rules = tuple[tuple[str, str], ...]
"""Pairs of a category and a regular expression, searched for in any case. The first match wins."""

# The categories that the code knows. They are no enum, since users add their own.
COMMUNICATION = "communication"
COPIES = "copies"
IDLE = "idle"
OTHER = "other"

BUILT_IN: Rules = (
    # Most vendors name their library like NCCL. CCCL is NVIDIA's library of C++ templates.
    (COMMUNICATION, r"^(?:void )?(?:(?!cccl)[a-z]{1,3}ccl|cncl|bkcl|hcom_|flagcx|(?:nv|roc|mx)shmem)"),
    (COMMUNICATION, r"^(?:c10d::|gloo:|record_param_comms)"),
    # Inductor names a kernel after every operator near it, so its prefix says more than the rest.
    ("elementwise", r"^triton_poi"),
    ("softmax", r"^triton_(?:red|per).*softmax"),
    ("norm", r"^triton_(?:red|per).*(?:layer_norm|rms_norm|rsqrt)"),
    ("reduction", r"^triton_(?:red|per)"),
    (COMMUNICATION, r"all_?reduce|reduce_?scatter|all_?gather|all_?to_?all|deep_ep|userbuffers|cross_device_reduce"),
    (COMMUNICATION, r"\b(?:inter|intra)node(?:_ll)?::|all2all"),
    (COPIES, r"^__amd_rocclr_|^memcpy|^memset"),
    ("optimizer", r"multi_tensor_apply|(?<!h)adam|lamb(?!da)|sgd|lpnorm_cleanup|^aten::_foreach"),
    ("attention", r"flash_?(?:fwd|bwd|attn|att)|fmha|attention|attn_|_attn|sdpa|bwd_kernel_(?:d[kq]|fuse)"),
    ("attention", r"^sage_(?:fwd|bwd)|gated_delta_rule"),
    ("convolution", r"conv(?!er[ts])|fprop|dgrad|wgrad|winograd|scudnn|igemm|im2[cd]|col2im"),
    ("convolution", r"cask\w*::compute\w*Offsets|\bfft[12]d_[rc]2[rc]_|\bflip_filter|mult_and_sum_complex"),
    # FBGEMM and CUTLASS are libraries, whose names are in the types of kernels of every kind.
    ("gemm", r"(?<!fb)gem[mv]|^Cijk_|nvjet|matmul|matrix_?mul|splitKreduce|xmma|^bmm_|^triton_tem"),
    ("gemm", r"^(?:void |_ZN7)?cutlass|^aten::(?:add|b|badd)?b?mm$"),
    ("softmax", r"softmax|cross_?entropy|nll_?loss|ClassNLL"),
    ("norm", r"(?:layer|rms|batch|group)_?norm|GammaBeta|RowwiseMoments|\bbn_|ln_(?:fwd|bwd)|cuComputeGradInput"),
    ("norm", r"l2_?norm|Compute(?:Backward)?FusedParams|ComputeInternalGradients"),
    ("embedding", r"embedding(?<!rotary_embedding)|compute_grad_weight|sum_and_scatter"),
    ("sort", r"sort|topk|::cub::|^(?:void )?cub::|rocprim|scan"),
    ("indexing", r"index_(?:elementwise|put|select)|indexSelect|indexing|gather|scatter|^aten::index"),
    ("layout", r"CatArray|transpose|permute|nchwTo|nhwcTo|^aten::cat$"),
    ("reduction", r"reduce_kernel|pool|^aten::(?:sum|mean|max|min|norm)$"),
    ("elementwise", r"elementwise|dropout|gelu|silu|swiglu|relu|rotary|rope|act_and_mul|SubTensorOp|quant|cast"),
    (
        "elementwise",
        r"^aten::(?:add|sub|mul|div|pow|exp(?!and)|log|sqrt|tanh|sigmoid|lerp|fill|copy|masked_fill|neg|where)",
    ),
)


def categorise(name: str, own: Rules = ()) -> str:
    """`own` are the user's rules, which come first."""
    return _categorise(name, own)


@functools.lru_cache(maxsize=1 << 16)  # On `categorise`, a call with `own` left out would have an entry of its own.
def _categorise(name: str, own: Rules) -> str:
    return next((category for category, pattern in own + BUILT_IN if re.search(pattern, name, re.I)), OTHER)


def computing_ns(parts: dict[str, int]) -> int:
    """The time in which a step computed, from its parts in the built-in categories."""
    return sum(time_ns for name, time_ns in parts.items() if name not in (COMMUNICATION, COPIES, IDLE))
