"""The times in which the trainer waits for a collective that runs on the host."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter

import numpy as np

from flagprof.analysis.explain.records import Basis
from flagprof.analysis.explain.window import Exchanged, Wait, Window
from flagprof.model.collectives import WAIT
from flagprof.model.events import ends
from flagprof.model.host_time import PAUSE_NS
from flagprof.model.intervals import IntervalSet


def for_host_collectives(window: Window, on_host: list[Exchanged], bases: Counter[Basis]) -> list[Wait]:
    if not on_host:
        return []
    trace = window.trace
    marked = np.sort(trace.ranges[window.holds(trace.ranges) & trace.named(trace.ranges, WAIT)], order="start_ns")
    waits = [
        Wait(start_ns, end_ns)
        for start_ns, end_ns in zip(marked["start_ns"].tolist(), ends(marked).tolist(), strict=True)
    ]
    starts_ns = [wait.start_ns for wait in waits]
    active_ns = window.active_ns.tolist()
    busy = IntervalSet(*np.array([(each.start_ns, each.end_ns) for each in on_host]).T)
    for index, each in enumerate(on_host):
        position = bisect_right(starts_ns, each.end_ns) - 1
        # A message's own range is closed just after the wait for it.
        late_ns = PAUSE_NS if each.ends_when_awaited else 0
        if position >= 0 and each.end_ns <= waits[position].end_ns + late_ns and each.start_ns < waits[position].end_ns:
            waits[position].exchanges.append(index)
        elif wait := _inferred_wait(each, active_ns, busy):
            wait.exchanges.append(index)
            waits.append(wait)
            bases[Basis.INFERRED_HOST_COLLECTIVE] += 1
    return waits


def _inferred_wait(exchanged: Exchanged, active_ns: list[int], busy: IntervalSet) -> Wait | None:
    """The trainer is taken to wait where it does nothing from the call on, or goes on as soon as that has ended."""
    position = bisect_left(active_ns, exchanged.end_ns)
    if not 0 < position < len(active_ns):
        return None
    silent_since_ns = active_ns[position - 1]
    if silent_since_ns - exchanged.start_ns > PAUSE_NS and active_ns[position] - exchanged.end_ns > PAUSE_NS:
        return None
    _, quiet_until_ns = busy.holes(silent_since_ns, exchanged.end_ns)
    return Wait(int(quiet_until_ns.max(initial=silent_since_ns)), exchanged.end_ns)
