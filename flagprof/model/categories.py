"""Sort kernels and operators into categories, for every vendor's libraries alike."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

Rules = tuple[tuple[str, str], ...]
"""Pairs of a category and a regular expression, searched for in any case. The first match wins."""

# The categories that the code knows. They are no enum, since users add their own.
COMMUNICATION = "communication"
COPIES = "copies"
IDLE = "idle"
OTHER = "other"
OPAQUE_GRAPHS = "graphs"
"""Replays of graphs whose kernels were not recorded."""

UNNAMED_KERNELS = "(kernels whose names were lost)"
"""Stands for the kernels of a step that was counted, but whose trace is gone."""

_CONVOLUTION = "convolution"
_LINEAR_ATTENTION = "linear_attention"
_MOE_ROUTING = "moe_routing"

# A name may have a return type, be in a namespace with no name, or be mangled.
_START = r"^(?:void )?(?:\(anonymous namespace\)::|_ZN?L?\d+)?"
# These compute or copy, whichever collective they are fused with, prepare for, or are named after.
_UNLESS_LOCAL = r"^(?!triton_|.*(?:(?<!fb)gemm|matmul|copy_?(?:in|out)|at::native::)).*"
# Threads of a warp or a block have all-reduces too, and `small_gather` has an `all_gather` in it.
_ALL = r"(?<!sm)(?<!warp)(?<!warp_)(?<!block)(?<!block_)all_?"

_KEEPS_CASE = "(?-i:"
_ASCEND_CALL = re.compile(r"^aclnn[A-Za-z0-9]+_(?=\w+_)")
"""Ascend's kernels begin with the call that launched them, and one product's call launches casts and layouts too."""


def _ascend_types(types: str) -> str:
    """Ascend's kernels end in their operator's type, with a version or a number, as in `trans_TransData_8`."""
    return rf"{_KEEPS_CASE}(?:^|_)(?:{types})(?:V\d)?D?_?\d*$)"


BUILT_IN: Rules = (
    ("unknown", re.escape(UNNAMED_KERNELS)),
    # Most vendors name their library like NCCL. CCCL is NVIDIA's library of C++ templates.
    (COMMUNICATION, _START + r"(?:(?!cccl|occlu)[a-z]{1,3}ccl|ccl::|cncl|bkcl|hcom_|flagcx|(?:nv|roc|mx)shmem)"),
    (COMMUNICATION, _START + r"(?:c10d::|_c10d_functional::|gloo:|record_param_comms)"),
    (COMMUNICATION, r"^AivKernel$|AicpuKernel$|^MoeDistribute(?:Dispatch|Combine)"),  # Ascend's.
    # Inductor names a kernel after every operator near it, so its prefix says more than the rest.
    ("elementwise", r"^triton_poi"),
    ("softmax", r"^triton_(?:red|per).*softmax"),
    ("norm", r"^triton_(?:red|per).*(?:layer_norm|rms_norm|rsqrt)"),
    ("reduction", r"^triton_(?:red|per)"),
    (_MOE_ROUTING, r"get_dispatch_layout"),  # The one kernel of DeepEP's that talks to no other rank.
    (COMMUNICATION, _UNLESS_LOCAL + rf"(?:{_ALL}(?:reduce(?!params)|gather|to_?all)|reduce_?scatter|all2all)"),
    (COMMUNICATION, r"deep_ep|userbuffers|cross_device_reduce|\b(?:inter|intra)node(?:_ll)?::"),
    (COMMUNICATION, r"hybrid_ep::(?:dispatch|combine|device_sync)|Ep(?:Dispatch|Combine)Int|moeA2A(?:Disp|Comb)"),
    (COPIES, r"^__amd_rocclr_|^memcpy|^memset"),
    ("optimizer", r"multi_tensor_apply|(?<!h)adam|lamb(?!da)|sgd|lpnorm_cleanup|^aten::_foreach"),
    # flash-linear-attention, then Mamba.
    (_LINEAR_ATTENTION, r"delta_(?:rule|net|product)|(?:linear|lightning)_att(?:n|ention)|fused_recurrent|rwkv"),
    (_LINEAR_ATTENTION, r"(?<![a-z])(?:gdn2?|kda|gla|gsa|hgrn|dplr|comba|mesa_net|ttt_linear|retention)_"),
    (_LINEAR_ATTENTION, r"^_?(?:fused_)?chunk_(?:(?:fwd|bwd)_kernel|(?:local|global)_cumsum|scaled_dot|abc_|oja_)"),
    (_LINEAR_ATTENTION, r"wy_repr|recompute_w_u|solve_tril|^merge_16x16_to|^(?:fused_chunk|parallel)_(?:re)?based"),
    (
        _LINEAR_ATTENTION,
        r"selective_(?:scan|state)|ssm_scan|^_(?:chunk_(?:scan|state|cumsum)|state_passing|bmm_chunk)_",
    ),
    ("attention", r"flash_?(?:fwd|bwd|attn|att)|fmha|attention|attn_|_attn|sdpa|bwd_kernel_(?:d[kq]|fuse)"),
    ("attention", r"^sage_(?:fwd|bwd)"),
    # The experts' own products are gemm. Routing chooses the experts, and moves tokens to and from them in one GPU.
    ("gemm", r"^fused_moe_kernel|moe_?gemm|marlin_moe|moe_wna16|mfma_moe|(?<![a-z])fmoe_"),
    (_MOE_ROUTING, r"moe_?(?:align|sort|sum|top_?k|softmax|(?:un)?permute|chunk_sort|fused_gate|gating|aux_loss)"),
    (_MOE_ROUTING, r"moe::dev::(?:routing|finalize)|MoeRouting|expandInputRows|ExpertFirstToken|expert_tokens"),
    (_MOE_ROUTING, r"topk_?(?:gating|softmax|sigmoid|with_score)|grouped_topk|fused_router|row_id_map"),
    (_MOE_ROUTING, r"^_(?:un)?permute_(?:kernel|bwd_with)|^_sort_chunks_by|chunk_sort_map|_to_multihot|multihot_to_"),
    (_CONVOLUTION, r"conv(?!er[ts])|fprop|dgrad|wgrad|winograd|scudnn|igemm|im2[cd]|col2im"),
    (_CONVOLUTION, r"cask\w*::compute\w*Offsets|\bfft[12]d_[rc]2[rc]_|\bflip_filter|mult_and_sum_complex"),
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
    (_MOE_ROUTING, r"^Moe(?:InitRouting|FinalizeRouting|Token(?:Unp|P)ermute|ComputeExpertTokens)"),
    ("layout", _ascend_types("TransData|Concat|Pack|Unpack|Split|Slice|StridedSlice(?:Grad)?|AsStrided|Pad|Tile")),
    (COPIES, _ascend_types("MemSet|TensorMove|ViewCopy") + "|^atomic_memset"),
    ("reduction", _ascend_types("Reduce[A-Z][a-z]+|ArgM(?:ax|in)(?:WithValue)?|LpNorm(?:Reduce|Update)?|Cumsum")),
    ("indexing", _ascend_types("Index(?:Put|ByTensor)?|NonZero|MaskedSelect")),
    (
        "elementwise",
        _ascend_types(
            "Add[sN]?|Addc(?:mul|div)|Axpy|Sub|Muls?|(?:Real|Floor)?Div|Pows?|Square|R?[Ss]qrt|Reciprocal|Neg|Abs|Exp|Log"
            "|Sin|Cos|Lerp|(?:Tanh|Sigmoid|Swish)(?:Grad)?|(?:Not|Less|Greater)?Equal|Less|Greater|Logical[A-Z][a-z]+"
            "|M(?:ax|in)imum|ClipByValue|Select|(?:Masked)?Fill|(?:Zeros|Ones)Like|Tri[lu]|Range|IsFinite"
        ),
    ),
)


class _OperatorRule(NamedTuple):
    category: str
    operator: str
    """A regular expression for the operators that do this and nothing else. A whole layer's would not do."""
    replaces: tuple[str, ...]
    """The categories that the names of its kernels give, though they are its own work."""


_OPERATOR_RULES = (
    _OperatorRule(_CONVOLUTION, r"^aten::\w*conv(?!er[ts])", ("gemm",)),
    _OperatorRule(
        _LINEAR_ATTENTION,
        r"^(?:Chunk|FusedChunk|FusedRecurrent|Parallel)\w*(?:Delta(?:Rule|Product)|GLA|GSA|KDA|GDN|RWKV|HGRN)\w*Function"
        r"|^(?:MambaChunkScanCombined|SelectiveScan)Fn",
        ("gemm", "attention", "sort", OTHER),
    ),
    _OperatorRule(
        "attention",
        r"^aten::\w*(?:scaled_dot_product|(?:flash|efficient|cudnn)_attention)|^flash_attn\w*::|^xformers\w*::\w*att"
        r"|^(?:Flash|Fused)Attn\w*Func|^AttnFuncWithCP|^vllm::unified_attention",
        ("gemm", "softmax", _CONVOLUTION, OTHER),
    ),
    _OperatorRule(
        _MOE_ROUTING,
        r"moe_(?:(?:un)?permute|chunk_sort|align|sum)|^_moe_C::\w*topk|^Fused(?:TopkScore|ComputeScoresForMoE|AuxLoss)",
        ("sort", "indexing", "layout", "softmax", "reduction", OTHER),
    ),
    _OperatorRule("embedding", r"^aten::_?embedding", ("sort", "indexing")),
)


def categorise(name: str, own: Rules = (), by_operator: str | None = None) -> str:
    """`own` are the user's rules, which come first. Next is what `category_by_operator` gave, and last the name."""
    if own and (category := _by_own_rules(name, own)) is not None:
        return category
    return by_operator or _by_name(name)


@functools.lru_cache(maxsize=1 << 16)
def category_by_operator(by_name: str, operator: str) -> str | None:
    """The category of a kernel that this operator launched, or None if it keeps the one that its name gives.

    No operator makes a kernel communication or a copy, and none keeps it from being one.
    """
    for rule in _OPERATOR_RULES:
        if by_name in rule.replaces and re.search(rule.operator, operator):
            return rule.category
    if by_name == OTHER and operator.startswith("aten::"):
        of_operator = categorise(operator)
        if of_operator not in (OTHER, COMMUNICATION, COPIES):
            return of_operator
    return None


@functools.lru_cache(maxsize=1 << 16)
def _by_own_rules(name: str, own: Rules) -> str | None:
    return next((category for category, pattern in own if re.search(pattern, name, re.I)), None)


@functools.lru_cache(maxsize=1 << 16)
def _by_name(name: str) -> str:
    name = _ASCEND_CALL.sub("", name)
    in_lower_case = name.lower()
    for category, pattern in BUILT_IN:
        if _KEEPS_CASE in pattern:
            is_found = re.search(pattern, name, re.I)
        else:  # This is three times as fast as `re.I`. So no built-in pattern may have an escape such as `\W`.
            is_found = re.search(pattern.lower(), in_lower_case)
        if is_found:
            return category
    return OTHER


def computing_ns(parts: dict[str, int]) -> int:
    """The time in which a step computed, from its parts in the built-in categories."""
    return sum(time_ns for name, time_ns in parts.items() if name not in (COMMUNICATION, COPIES, IDLE))
