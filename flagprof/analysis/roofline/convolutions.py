"""What a convolution costs, forward and backward."""

from __future__ import annotations

import re
from math import prod
from typing import NamedTuple

from flagprof.analysis.roofline.operators import Calls, Cost, Shape

_CONVOLUTION = re.compile(r"aten::\w*conv(?:olution|_depthwise)(?!_transpose)")
_FORWARD = re.compile(r"aten::(?:(?:cudnn|miopen|miopen_depthwise)_convolution|_conv_depthwise2d)")
_ONE_GRADIENT = re.compile(r"aten::(?:cudnn|miopen)_convolution_backward_(?P<gradient>input|weight)")
_WANTED_GRADIENTS = re.compile(r"\[(True|False), (True|False)")
"""Begins the last input of a backward pass: whether the input's gradient is computed, and whether the weight's is."""
_INDIRECT_KERNEL = re.compile("winograd|fft", re.IGNORECASE)


class _Inputs(NamedTuple):
    """Of the forward pass."""

    image: Shape
    weight: Shape


class _Layer(NamedTuple):
    inputs: _Inputs
    output: Shape


def is_convolution(operator: str) -> bool:
    return bool(_CONVOLUTION.match(operator))


class Convolutions:
    """A trace's convolutions. Older traces give no stride, and there an output is known only from the backward pass."""

    def __init__(self, all_calls: list[Calls]) -> None:
        usable = [calls for calls in all_calls if len(calls.shapes) >= 3]
        self._forward_inputs = {_Inputs(*calls.shapes[:2]) for calls in usable if _FORWARD.fullmatch(calls.operator)}
        self._backward_outputs: dict[_Inputs, set[Shape]] = {}
        for calls in usable:
            if layer := self._layer_of_backward(calls):
                self._backward_outputs.setdefault(layer.inputs, set()).add(layer.output)

    def cost(self, calls: Calls) -> Cost | None:
        is_forward = _FORWARD.fullmatch(calls.operator)
        cost = self._forward_cost(calls) if is_forward else self._backward_cost(calls)
        if cost and any(map(_INDIRECT_KERNEL.search, calls.kernels)):
            cost.assumption = (
                "a convolution is direct, though Winograd and FFT kernels do less and so can pass the roof"
            )
        return cost

    def _forward_cost(self, calls: Calls) -> Cost | None:
        image, weight, *_ = calls.shapes
        inputs = _Inputs(image, weight)
        if output := _output_by_stride(calls):
            return _cost(_Layer(inputs, output), passes=1)
        outputs = list(self._backward_outputs.get(inputs, ()))
        if len(outputs) == 1:
            return _cost(_Layer(inputs, outputs[0]), passes=1)
        batch, _, *sizes = image
        filters, *_ = weight
        assumption = "a convolution with no backward pass in the trace keeps its input's size (stride 1)"
        return _cost(_Layer(inputs, (batch, filters, *sizes)), passes=1, assumption=assumption)

    def _backward_cost(self, calls: Calls) -> Cost | None:
        layer = self._layer_of_backward(calls)
        if layer is None:
            return None
        if calls.values and (wanted := _WANTED_GRADIENTS.match(calls.values[-1])):
            return _cost(layer, passes=wanted.groups().count("True"))
        if _ONE_GRADIENT.fullmatch(calls.operator):
            return _cost(layer, passes=1)
        assumption = "a convolution's backward pass computes the input's and the weight's gradient"
        return _cost(layer, passes=2, assumption=assumption)

    def _layer_of_backward(self, calls: Calls) -> _Layer | None:
        if calls.operator == "aten::convolution_backward":
            output, image, weight, *_ = calls.shapes
            return _Layer(_Inputs(image, weight), output)
        # Before PyTorch 1.11 each gradient has its own operator, which is given only the other of the two inputs.
        match = _ONE_GRADIENT.fullmatch(calls.operator)
        if match is None:
            return None
        _, output, given, *_ = calls.shapes
        if match["gradient"] == "input":
            candidates = [inputs for inputs in self._forward_inputs if inputs.weight == given]
        else:
            candidates = [inputs for inputs in self._forward_inputs if inputs.image == given]
        # An output begins with the image's batch size and the weight's number of filters.
        fitting = [inputs for inputs in candidates if output[:2] == inputs.image[:1] + inputs.weight[:1]]
        if len(fitting) != 1:
            return None
        return _Layer(fitting[0], output)


def _cost(layer: _Layer, passes: int, assumption: str | None = None) -> Cost | None:
    image, weight = layer.inputs
    output = layer.output
    has_spatial_axes = len(image) > 2
    if not passes or not has_spatial_axes or len(weight) != len(image) or len(output) != len(image):
        return None
    filters, *filter_shape = weight
    _, output_channels, *_ = output
    # A filter is applied once for each element of the output, or of the input of a transposed convolution.
    applications = prod(output) if output_channels == filters else prod(image)
    return Cost(
        flops=passes * 2 * applications * prod(filter_shape),
        elements=passes * (prod(image) + prod(weight)) + prod(output),
        inputs=[image, weight],
        assumption=assumption,
    )


def _output_by_stride(calls: Calls) -> Shape | None:
    """Of a forward convolution whose padding, stride and dilation were recorded."""
    image, weight, *_ = calls.shapes
    batch, _, *sizes = image
    filters, _, *widths = weight
    lists = [_integers(value) for value in calls.values if value.startswith("[")]
    if len(lists) < 3:
        return None
    if "convolution" in calls.operator:
        paddings, strides, dilations = lists[-3:]
    else:  # PyTorch's own depthwise kernel.
        strides, paddings, dilations = lists[-3:]
    axes = list(zip(sizes, widths, paddings, strides, dilations, strict=True))
    if 0 in strides:
        return None
    output_sizes = []
    for size, width, padding, stride, dilation in axes:
        output_sizes.append((size + 2 * padding - dilation * (width - 1) - 1) // stride + 1)
    if min(output_sizes) <= 0:
        return None
    return (batch, filters, *output_sizes)


def _integers(text: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", text)]
