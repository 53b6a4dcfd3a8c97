"""Put CUPTI's records and the trainer's own marks together as a trace.

No launch is recorded. But correlation ids rise in launch order, so the ids at a range's two ends tell what it launched.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from flagprof.model.cupti import MarkedRange
from flagprof.model.events import NONE, Events, Info, Integers, Strings, Trace, events
from flagprof.sidecar.cupti.records import IS_COPY

_ID_COUNT = 2**32


def distance_after(ids: ArrayLike, reference: int) -> Integers:
    """How far each id comes after `reference`; negative if before. Ids have 32 bits, and a long job uses them all."""
    half = _ID_COUNT // 2
    result: Integers = (np.asarray(ids, np.int64) - reference + half) % _ID_COUNT - half
    return result


def assemble(work: Events, ranges: Sequence[MarkedRange], strings: Strings, drops: list[tuple[int, int]]) -> Trace:
    """The work that was launched between the first mark and the last."""
    marks = [(each.start_ns, each.start_id) for each in ranges] + [(each.end_ns, each.end_id) for each in ranges]
    times, ids = zip(*sorted(marks), strict=True)
    mark_times = np.array(times, np.int64)
    mark_links = distance_after(ids, ids[0])

    work = work.copy()
    work["link"] = distance_after(work["link"], ids[0])
    work = work[(work["link"] > 0) & (work["link"] < mark_links[-1])]
    is_copy = work["detail"] == IS_COPY
    work["detail"] = NONE

    # A launch is known only to lie between two marks, and stands at the first of them.
    launch_links = np.unique(work["link"])
    launch_times = mark_times[np.searchsorted(mark_links, launch_links) - 1]
    calls = events(len(launch_links), start_ns=launch_times, link=launch_links, name=strings["[launch]"])
    range_rows = events(
        len(ranges),
        start_ns=[each.start_ns for each in ranges],
        duration_ns=[each.end_ns - each.start_ns for each in ranges],
        name=[strings[each.name] for each in ranges],
    )
    info = Info("cupti", gpu_traced=True, drops=drops, source_sizes={})
    return Trace(info, list(strings), kernels=work[~is_copy], copies=work[is_copy], calls=calls, ranges=range_rows)
