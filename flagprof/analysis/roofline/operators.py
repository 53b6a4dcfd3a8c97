"""An operator's calls with their inputs, and what one such call costs."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from flagprof.model.summary import Rank

Shape = tuple[int, ...]
"""Empty for an input that is no tensor, or whose sizes make no sense."""

MATRIX_CATEGORIES = ("gemm", "attention", "linear_attention", "convolution")
"""Those of the kernels that do a model's FLOPs."""

_NO_STEP = -1
_SIZE_LIMIT = 1 << 40
_MOST_AXES = 7


@dataclass
class Calls:
    """Every call of one operator with one set of inputs."""

    operator: str
    shapes: list[Shape]
    types: list[str]
    """One for each input. That of an input whose value was recorded is written as in `Scalar=True`."""
    kernels: Counter[str] = field(default_factory=Counter)
    """How often each was launched."""
    time_ns: int = 0
    matrix_ns: int = 0
    """The part of that time which is in kernels of `MATRIX_CATEGORIES`."""

    @property
    def values(self) -> list[str]:
        """The inputs that are no tensors, where the trace has them."""
        values = [name.partition("=")[2] for name in self.types]
        return [value for value in values if value]


@dataclass
class Cost:
    """Of one call."""

    flops: int
    elements: int
    """Read or written, with each tensor moved once."""
    inputs: list[Shape]
    """Those to show."""
    assumption: str | None = None
    result_elements: int = 0
    """Those of the elements that are never narrower than two bytes."""


def gather(ranks: Iterable[Rank]) -> list[Calls]:
    """The calls with recorded shapes in each rank's steps, or all of them for a rank with no steps."""
    found: dict[tuple[str, str], Calls] = {}
    for rank in ranks:
        steps = {step.step for step in rank.steps} or {_NO_STEP}
        for launched in rank.launched:
            operator = rank.names[launched.operator]
            inputs = rank.names[launched.shapes]
            usages = [usage for step, usage in launched.steps.items() if step in steps]
            if not inputs or not usages:
                continue
            if (operator, inputs) not in found:
                found[operator, inputs] = parse(operator, inputs)
            calls = found[operator, inputs]
            for count, time_ns in usages:
                calls.kernels[rank.names[launched.kernel]] += count
                calls.time_ns += time_ns
                if rank.category(launched.kernel) in MATRIX_CATEGORIES:
                    calls.matrix_ns += time_ns
    return list(found.values())


def parse(operator: str, inputs: str) -> Calls:
    try:
        shapes, types = json.loads(inputs)
        return Calls(operator, [_shape(sizes) for sizes in shapes], [str(name) for name in types])
    except (ValueError, TypeError):
        return Calls(operator, [], [])


def _shape(sizes: Any) -> Shape:
    if len(sizes) <= _MOST_AXES and all(isinstance(size, int) and 0 < size < _SIZE_LIMIT for size in sizes):
        return tuple(sizes)
    return ()
