"""FLOPs and bytes modelled from operators' input shapes. The bytes are the least possible: each tensor moves once."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import prod

from flagprof.analysis.roofline.model import Point
from flagprof.model.categories import categorise
from flagprof.model.summary import Rank

Shape = tuple[int, ...]

_TYPES = {
    "float": ("fp32", 4),
    "double": ("fp64", 8),
    "c10::Half": ("fp16", 2),
    "c10::BFloat16": ("bf16", 2),
    **{f"c10::Float8_{name}": ("fp8", 1) for name in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")},
}
_FIRST_FACTOR = {"mm": 0, "bmm": 0, "_scaled_mm": 0, "addmm": 1, "addmm_": 1, "_addmm_activation": 1, "baddbmm": 1}
_HEADS_FIRST = re.compile(r"aten::_(?:scaled_dot_product_\w+_attention(?:_backward)?|cudnn_attention_\w+ward)")
_TOKENS_FIRST = re.compile(r"aten::_(?:flash|efficient)_attention_\w+ward|flash_attn(?:_3)?::_flash_attn_[a-z]+ward")
_FORWARD_CONVOLUTION = re.compile(r"aten::(?:(?:cudnn|miopen|miopen_depthwise)_convolution|_conv_depthwise2d)")
_CONVOLUTION = re.compile(r"aten::\w*conv(?:olution|_depthwise)(?!_transpose)")
_GEMM_HELPER = re.compile(r"splitKreduce|PostGSU|^Cijk_[A-Z]+(?:_|$)|epilogue::impl|scal_kernel")
_TF32 = re.compile(r"tf32|s1688|s168\d*gemm|nvjet\w*_sss_")


@dataclass
class _Call:
    """Every call of one operator with one set of shapes."""

    operator: str
    shapes: list[Shape]
    types: list[str]
    kernels: Counter[str] = field(default_factory=Counter)
    time_ns: int = 0

    @property
    def values(self) -> list[str]:
        """The inputs that are no tensors, where the trace has them."""
        return [value for name in self.types if (value := name.partition("=")[2])]


@dataclass
class _Cost:
    flops: int
    elements: int
    inputs: list[Shape]
    assumption: str | None = None
    result: int = 0
    """Those of the elements that are never narrower than two bytes."""


def points(ranks: Iterable[Rank], causal: bool = False) -> list[Point]:
    calls = _gather(ranks)
    layers = _Layers(calls)
    found = []
    for call in calls:
        try:
            point = _point(call, layers, causal)
        except (ValueError, IndexError):  # Shapes that are not those of the operator which we know by this name.
            continue
        if point:
            found.append(point)
    return sorted(found, key=lambda point: -(point.duration_ns or 0))


def _gather(ranks: Iterable[Rank]) -> list[_Call]:
    found: dict[tuple[str, str], _Call] = {}
    for rank in ranks:
        steps = {step.step for step in rank.steps} or {-1}
        for each in rank.launched:
            operator, text = rank.names[each.operator], rank.names[each.shapes]
            used = [usage for step, usage in each.steps.items() if step in steps]
            if not text or not used:
                continue
            call = found.get((operator, text)) or found.setdefault((operator, text), _parse(operator, text))
            call.kernels[rank.names[each.kernel]] += sum(count for count, _ in used)
            call.time_ns += sum(time_ns for _, time_ns in used)
    return list(found.values())


def _parse(operator: str, text: str) -> _Call:
    try:
        shapes, types = json.loads(text)
        tensors = [tuple(s) if all(isinstance(n, int) and 0 < n < 1 << 40 for n in s) else () for s in shapes]
        return _Call(operator, [shape if len(shape) < 8 else () for shape in tensors], [str(name) for name in types])
    except (ValueError, TypeError):
        return _Call(operator, [], [])


def _point(call: _Call, layers: _Layers, causal: bool) -> Point | None:
    # Every call launches each of its kernels at least once.
    count = min(call.kernels.values())
    if call.operator.startswith("aten::") and (first := _FIRST_FACTOR.get(call.operator[6:])) is not None:
        cost = _product(*call.shapes[first : first + 2]) if len(call.shapes) >= first + 2 else None
        # But products of equal shapes run different kernels, as their operands are transposed or not.
        products = [name for name in call.kernels if categorise(name) == "gemm" and not _GEMM_HELPER.search(name)]
        count = sum(call.kernels[name] for name in products) or count
    elif _HEADS_FIRST.fullmatch(call.operator) or _TOKENS_FIRST.fullmatch(call.operator):
        cost = _attention(call, causal)
    else:
        cost = layers.cost(call) if _CONVOLUTION.match(call.operator) else None
    if cost is None or not count:
        return None
    typed = next((_TYPES[name] for name in call.types if name in _TYPES), None)
    if typed is None:
        return None
    kind, size = typed
    if kind == "fp32" and any(map(_TF32.search, call.kernels)):
        kind = "tf32"
    flops, moved = count * cost.flops, count * (size * cost.elements + (cost.result if size == 1 else 0))
    shapes = " ".join("x".join(map(str, shape)) for shape in cost.inputs)
    point = Point(call.operator, call.time_ns or None, {f"matrix_{kind}": flops}, {"HBM": moved}, flops, calls=count)
    point.shapes, point.kernels, point.assumption = f"{shapes} {kind}", list(call.kernels), cost.assumption
    return point


def _product(left: Shape, right: Shape) -> _Cost | None:
    *batch, rows, inner = left
    if tuple(right[:-1]) != (*batch, inner):
        return None
    result = prod(batch) * rows * right[-1]
    return _Cost(2 * result * inner, prod(left) + prod(right) + result, [left, right], result=result)


def _attention(call: _Call, causal: bool) -> _Cost:
    backward = call.operator.endswith("backward")
    inputs = query, key, value = call.shapes[backward : backward + 3]
    if _TOKENS_FIRST.fullmatch(call.operator):
        query, key, value = (tuple(shape[axis] for axis in (0, 2, 1, 3)) for shape in inputs)
    (batch, heads, queries, width), (_, _, keys, _), (_, _, _, out_width) = query, key, value
    recorded = _is_causal(call)
    causal |= bool(recorded)
    shared = min(queries, keys)
    pairs = batch * heads * (queries * keys - causal * (shared * (shared - 1) // 2))
    # Forward there are two products. Backward repeats the first, and has two gradients for each.
    flops = 2 * pairs * (3 * width + 2 * out_width if backward else width + out_width)
    elements = sum(map(prod, inputs)) + batch * heads * queries * out_width
    assumption = "attention is causal" if causal else "attention has no mask (--causal halves its FLOPs)"
    return _Cost(flops, elements * (1 + backward), list(inputs), None if recorded == causal else assumption)


def _is_causal(call: _Call) -> bool | None:
    """The first flag or integer after the dropout rate says so, in all but FlashAttention 3."""
    found = re.search(r"\d[.e]\S* (?:\S+ )*?(True|False|\d+) ", "".join(f"{value} " for value in call.values))
    return found[1] not in ("False", "0") if found and not call.operator.startswith("flash_attn_3") else None


def _output(call: _Call) -> Shape | None:
    """Of a forward convolution whose padding, stride and dilation were recorded."""
    (batch, _, *sizes), (filters, _, *widths) = call.shapes[:2]
    lists = [[int(n) for n in re.findall(r"\d+", value)] for value in call.values if value.startswith("[")]
    if len(lists) < 3:
        return None
    # PyTorch's own kernel has the stride before the padding.
    padding, stride, dilation = lists[-3:] if "convolution" in call.operator else (lists[-2], lists[-3], lists[-1])
    axes = zip(sizes, widths, padding, stride, dilation, strict=True)
    output = [(size + 2 * pad - gap * (width - 1) - 1) // step + 1 for size, width, pad, step, gap in axes if step]
    return (batch, filters, *output) if len(output) == len(sizes) and min(output) > 0 else None


class _Layers:
    """Older traces give no stride, and there a convolution's output is known only from its backward pass."""

    def __init__(self, calls: list[_Call]) -> None:
        self._outputs: dict[tuple[Shape, Shape], set[Shape]] = {}
        calls = [call for call in calls if len(call.shapes) >= 3]
        self._forward = {(c.shapes[0], c.shapes[1]) for c in calls if _FORWARD_CONVOLUTION.fullmatch(c.operator)}
        for call in calls:
            if layer := self._backward(call):
                self._outputs.setdefault(layer[:2], set()).add(layer[2])

    def cost(self, call: _Call) -> _Cost | None:
        passes, assumption = 1, None
        if layer := self._backward(call):
            image, weight, output = layer
            if wanted := re.match(r"\[(True|False), (True|False)", "".join(call.values[-1:])):
                passes = wanted.groups().count("True")
            elif call.operator.endswith("backward"):
                passes, assumption = 2, "a convolution's backward pass computes the input's and the weight's gradient"
        elif _FORWARD_CONVOLUTION.fullmatch(call.operator):
            image, weight = call.shapes[:2]
            outputs = {known} if (known := _output(call)) else self._outputs.get((image, weight), set())
            output = next(iter(outputs)) if len(outputs) == 1 else (image[0], weight[0], *image[2:])
            if len(outputs) != 1:
                assumption = "a convolution with no backward pass in the trace keeps its input's size (stride 1)"
        else:
            return None
        if not passes or not len(image) == len(weight) == len(output) > 2:
            return None
        if any(re.search("winograd|fft", name, re.I) for name in call.kernels):
            assumption = "a convolution is direct, though Winograd and FFT kernels do less and so can pass the roof"
        # The tensor with the weight's leading size is the output, or the input of a transposed convolution.
        flops = 2 * prod(output if output[1] == weight[0] else image) * prod(weight[1:])
        return _Cost(passes * flops, passes * (prod(image) + prod(weight)) + prod(output), [image, weight], assumption)

    def _backward(self, call: _Call) -> tuple[Shape, Shape, Shape] | None:
        """The input, the weight and the output."""
        if call.operator == "aten::convolution_backward":
            return call.shapes[1], call.shapes[2], call.shapes[0]
        # Before PyTorch 1.11 each gradient has its own operator, which is given only one of the other two.
        if not (match := re.fullmatch(r"aten::(?:cudnn|miopen)_convolution_backward_(input|weight)", call.operator)):
            return None
        _, output, given = call.shapes[:3]
        fitting = [
            (image, weight)
            for image, weight in self._forward
            if given == (weight if match[1] == "input" else image) and output[:2] == (*image[:1], *weight[:1])
        ]
        return (*fitting[0], output) if len(fitting) == 1 else None
