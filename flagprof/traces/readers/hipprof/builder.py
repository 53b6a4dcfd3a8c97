"""What hipprof's database and its JSON have in common: one counter, `_Index`, numbers calls and markers alike."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from flagprof.model.events import NONE, PLACED_BY_RANGE, Content, Events, Info, Trace, distinct, joined
from flagprof.model.links import add_stand_ins, enclosing, give_links, link, place_by_time, without_launch
from flagprof.traces.readers.hipprof import HIPPROF
from flagprof.traces.rows import MAX_NS, Rows

RCCL_CALLS = "rccl calls"
RCCL_KERNELS = "rccl kernels"
_LAUNCH = re.compile("Launch")
_RCCL_ID_OFFSET = 1 << 40
"""It is added to RCCL's ids where they come from a counter of their own, to set them apart from HIP's."""


class _Boundary(NamedTuple):
    """The calls from this index on were made at or after this time."""

    first_index: int
    time_ns: int


class Builder(Rows):
    def __init__(self) -> None:
        super().__init__(Info(HIPPROF, gpu_traced=True))
        self._boundaries_by_process: defaultdict[int, list[_Boundary]] = defaultdict(list)

    def add_marker(self, start: Any, end: Any, text: object, process: int, thread: Any, first: Any, last: Any) -> None:
        """`first` and `last` are the indexes of the first and the last call inside the marked range."""
        self.add(Content.RANGES, start, end, text, process, thread, None)
        is_sound = all(isinstance(value, int) and 0 <= value < MAX_NS for value in (start, end, first, last))
        if is_sound and start < end:  # A range with no call inside still parts the calls before it from those after.
            self._boundaries_by_process[process] += [_Boundary(first, start), _Boundary(max(first, last + 1), end)]

    def finish(self, trace: Trace) -> None:
        """Add RCCL's rows, and stand-ins for missing launches. Call it once the calls have been named."""
        _add_rccl(trace, self.table(RCCL_CALLS), self.table(RCCL_KERNELS))
        processes_with_calls = distinct(trace.calls["process"])
        self._place_by_index(trace)
        give_links(trace)
        place_by_time(trace, except_processes=processes_with_calls)

    def _place_by_index(self, trace: Trace) -> None:
        work = without_launch(trace)
        work = work[(work["link"] != NONE) & (work["link"] < _RCCL_ID_OFFSET)]
        for process, boundaries in self._boundaries_by_process.items():
            indexes, times = np.array(sorted(boundaries), np.int64).T
            # What was launched before the first range gets a time just before it.
            times = np.concatenate([[times[0] - 1], times])
            own = work[work["process"] == process]
            boundaries_passed = np.searchsorted(indexes, own["link"], side="right")
            add_stand_ins(trace, PLACED_BY_RANGE, own, times[boundaries_passed])


def _add_rccl(trace: Trace, calls: Events, kernels: Events) -> None:
    """No real RCCL trace was to be had, so this allows for each way in which its rows may relate to HIP's."""
    if len(kernels):
        kernels = _not_among(kernels, trace.kernels)
    if (link(calls, trace.calls) != NONE).any():
        trace.info.doubts.append("RCCL calls and HIP calls share ids, so RCCL kernels may be in the wrong step")
        kernels["link"][link(kernels, calls) != NONE] += _RCCL_ID_OFFSET
        calls["link"][calls["link"] != NONE] += _RCCL_ID_OFFSET
    trace.kernels = joined([trace.kernels, kernels])
    if len(calls):
        _link_launches_to_collectives(trace, calls)
        trace.calls = joined([trace.calls, calls])


def _not_among(kernels: Events, others: Events) -> Events:
    keys = ["process", "start_ns", "duration_ns"]
    known = set(others[keys].tolist())
    is_new = np.array([key not in known for key in kernels[keys].tolist()], bool)
    new: Events = kernels[is_new]
    return new


def _link_launches_to_collectives(trace: Trace, collectives: Events) -> None:
    """Where a kernel has its collective's id, the HIP launch inside that collective would seem to have lost it."""
    idle = np.flatnonzero(trace.named(trace.calls, _LAUNCH) & (link(trace.calls, trace.kernels) == NONE))
    with_kernels = collectives[link(collectives, trace.kernels) != NONE]
    around = enclosing(trace.calls[idle], with_kernels)
    is_inside = around != NONE
    trace.calls["link"][idle[is_inside]] = with_kernels["link"][around[is_inside]]
