"""What hipprof's database and its JSON have in common: one counter, `_Index`, numbers calls and markers alike."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any

import numpy as np

from flagprof.model.events import NONE, PLACED_BY_RANGE, PLACED_BY_TIME, Events, Info, Trace, joined
from flagprof.model.links import add_stand_ins, enclosing, give_links, link, without_launch
from flagprof.traces.rows import Rows

RCCL_CALLS, RCCL_KERNELS = "rccl calls", "rccl kernels"
_LAUNCH = re.compile("Launch")
_OWN_COUNTER = 1 << 40


class Builder(Rows):
    def __init__(self) -> None:
        super().__init__(Info("hipprof", gpu_traced=True))
        self._boundaries: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        """For each process, (index, time): calls from this index on were made at or after this time."""

    def marker(self, start: Any, end: Any, text: object, process: int, thread: Any, first: Any, last: Any) -> None:
        self.add("ranges", start, end, text, process, thread, None)
        sound = all(isinstance(each, int) and 0 <= each < 2**62 for each in (start, end, first, last))
        if sound and first <= last and start < end:
            self._boundaries[process] += [(first, start), (last + 1, end)]

    def finish(self, trace: Trace) -> None:
        """Add RCCL's rows and the stand-ins for missing launches, once the calls have what names they can get."""
        _add_rccl(trace, self.table(RCCL_CALLS), self.table(RCCL_KERNELS))
        with_calls = np.unique(trace.calls["process"])
        work = without_launch(trace)
        for process, boundaries in self._boundaries.items():
            indexes, times = np.array(sorted(boundaries), np.int64).T
            own = work[(work["process"] == process) & (work["link"] != NONE) & (work["link"] < _OWN_COUNTER)]
            # What was launched before the first range gets a time just before it.
            times = np.concatenate([[times[0] - 1], times])[np.searchsorted(indexes, own["link"], side="right")]
            add_stand_ins(trace, PLACED_BY_RANGE, own, times)
        give_links(trace)
        work = without_launch(trace)
        work = work[~np.isin(work["process"], with_calls) & (work["start_ns"] != NONE)]
        add_stand_ins(trace, PLACED_BY_TIME, work, work["start_ns"])


def _add_rccl(trace: Trace, calls: Events, kernels: Events) -> None:
    """No real RCCL trace was to be had, so this allows for each way in which its rows may relate to HIP's."""
    if len(kernels):
        keys = ["process", "start_ns", "duration_ns"]
        known = set(trace.kernels[keys].tolist())
        kernels = kernels[np.array([key not in known for key in kernels[keys].tolist()], bool)]
    if (link(calls, trace.calls) != NONE).any():
        trace.info.doubts.append("RCCL calls and HIP calls share ids, so RCCL kernels may be in the wrong step")
        kernels["link"][link(kernels, calls) != NONE] += _OWN_COUNTER
        calls["link"][calls["link"] != NONE] += _OWN_COUNTER
    trace.kernels = joined([trace.kernels, kernels])
    if len(calls):  # The HIP launch inside a collective has no kernel of its own where the collective got it.
        idle = np.flatnonzero(trace.named(trace.calls, _LAUNCH) & (link(trace.calls, trace.kernels) == NONE))
        working = calls[link(calls, trace.kernels) != NONE]
        outer = enclosing(trace.calls[idle], working)
        trace.calls["link"][idle[outer != NONE]] = working["link"][outer[outer != NONE]]
        trace.calls = joined([trace.calls, calls])
