"""The host's events in `trace_view.json`, where operators and ranges have one category."""

from __future__ import annotations

import re

import numpy as np

from flagprof.model.events import NONE, Events, Strings, Trace, distinct, joined
from flagprof.model.intervals import IntervalSet
from flagprof.model.runtimes import LAUNCH
from flagprof.traces.readers.kineto import autograd

_OPERATOR = re.compile(r"^[\w.]+::|Backward\d*$")
_TENSOR_OPERATOR = re.compile(r"^(?:aten|npu|c10d)::")
_WRAPPER = re.compile(r"^(?:aclnn|Hccl)[A-Z]\w*$")
_MARKED = re.compile("[:# ]")
"""No name of torch_npu's own has one of these."""
_ACL_PREFIX = "AscendCL@"


def add_operators(trace: Trace, spans: Events) -> None:
    """`spans` have autograd's two numbers as their `link` and `graph`."""
    is_operator = trace.named(spans, _OPERATOR) | (spans["link"] != NONE)
    # Inside an operator, torch_npu marks the call that it makes for it. That would take the operator's kernels.
    is_wrapper = trace.named(spans, _WRAPPER)
    of_tensors = spans[trace.named(spans, _TENSOR_OPERATOR)]
    is_unmarked = ~trace.named(spans, _MARKED)
    for lane in distinct(of_tensors["lane"]).tolist():
        inside = IntervalSet.of(of_tensors[of_tensors["lane"] == lane]).holds(spans["start_ns"])
        is_wrapper |= is_unmarked & inside & (spans["lane"] == lane) & (spans["link"] == NONE)
    is_step = trace.named(spans, re.compile("^ProfilerStep#"))
    is_operator &= ~is_step

    numbered = spans[is_operator]
    spans = spans.copy()
    spans["link"] = spans["graph"] = NONE
    ranges = spans[~is_operator & ~is_wrapper]
    ranges["detail"] = NONE
    trace.operators = spans[is_operator]
    trace.ranges = joined([trace.ranges, ranges])
    trace.backwards = autograd.backwards(numbered, trace)


def runtime_calls(spans: Events, strings: Strings) -> Events:
    """The calls that the trainer makes of AscendCL. Those below them, and launches, are left out."""
    names = list(strings)
    renamed = np.full(len(names), NONE, np.int64)
    for index in distinct(spans["name"]).tolist():
        name = names[index].removeprefix(_ACL_PREFIX)
        if name != names[index] and not LAUNCH.search(name):
            renamed[index] = strings[name]
    calls: Events = spans[renamed[spans["name"]] != NONE]
    calls["name"] = renamed[calls["name"]]
    calls["link"] = calls["detail"] = NONE
    return calls
