"""A step's forward passes, backward passes and optimizer, at the times when their work ran."""

from __future__ import annotations

import re

import numpy as np

from flagprof.analysis.lanes.scene import Pass, Span
from flagprof.config.selection import PHASE_PREFIX
from flagprof.model.collectives import MICROBATCH_PATTERN
from flagprof.model.events import NONE, Events, ends
from flagprof.model.parts import BACKWARD, FORWARD, OPTIMIZER
from flagprof.model.summary import Unit
from flagprof.model.timeline import Timeline


def passes_of(timeline: Timeline, mark: int, unit: Unit, origin_ns: int) -> list[Pass]:
    """`mark` is an index into the timeline's marks. Times count from `origin_ns`."""
    trace = timeline.trace
    ranges = trace.ranges[timeline.step_at(trace.ranges["start_ns"], trace.ranges["process"]) == mark]
    ranges = np.sort(ranges, order="start_ns")
    microbatches = ranges[trace.named(ranges, MICROBATCH_PATTERN)]
    is_timed = (timeline.kernel_step == mark) & (trace.kernels["start_ns"] != NONE)
    order = np.argsort(timeline.kernel_launch_ns[is_timed], kind="stable")
    kernels = trace.kernels[is_timed][order]
    launches_ns = timeline.kernel_launch_ns[is_timed][order]

    found = []
    for phase in (FORWARD, BACKWARD, OPTIMIZER):
        own = ranges[trace.named(ranges, re.compile(f"^{PHASE_PREFIX}{phase}$"))]
        for position, on_host in enumerate(zip(own["start_ns"].tolist(), ends(own).tolist(), strict=True)):
            start_ns, end_ns = on_host
            if unit is Unit.KERNELS:
                launched = kernels[slice(*np.searchsorted(launches_ns, on_host))]
                if not len(launched):
                    continue
                start_ns, end_ns = int(launched["start_ns"].min()), int(ends(launched).max())
            numbers = _numbers(microbatches, Span(*on_host), trace.strings)
            found.append(Pass(Span(start_ns - origin_ns, end_ns - origin_ns), phase, position, *numbers))
    return sorted(found, key=lambda each: each.span)


def _numbers(microbatches: Events, on_host: Span, strings: list[str]) -> tuple[int | None, int | None]:
    """The microbatch and the chunk that a range inside the pass names."""
    inside = microbatches[slice(*np.searchsorted(microbatches["start_ns"], on_host))]
    if len(inside) and (match := MICROBATCH_PATTERN.match(strings[inside["name"][0]])):
        return int(match[1]), int(match[2])
    return None, None
