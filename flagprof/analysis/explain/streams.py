"""What each kernel and copy waits for: its launch, the one before it on its stream, and other streams."""

from __future__ import annotations

import re
from collections import Counter

import numpy as np

from flagprof.analysis.explain.device_work import DeviceWork
from flagprof.analysis.explain.graph import Role
from flagprof.analysis.explain.records import Basis, SyncRecords
from flagprof.analysis.explain.window import Window
from flagprof.model.events import FAR_FUTURE_NS, NONE, Events, Integers, ends

LONGEST_LATENCY_NS = 50_000
"""What takes longer than this to follow its cause was held up by something that the trace does not show."""
CLOCK_ERROR_NS = 2_000

_STREAM_WAIT = re.compile("StreamWaitEvent")
_USUAL_LATENCY_NS = 2_000
_LEAST_WAIT_NS = 10_000
_MOST_CLOCK_LAG_NS = 200_000


def connect_starts(
    window: Window, work: DeviceWork, launches: Integers, starts: Integers, stops: Integers, bases: Counter[Basis]
) -> None:
    """Add the edges into each row's start. The three arrays have each row's instants."""
    if not len(work):
        return
    followers = np.flatnonzero(work.previous != NONE)
    awaited, waiting = _across_streams(window, work, bases)
    rows = np.concatenate([np.arange(len(work)), followers, waiting])
    earlier = np.concatenate([work.previous[followers], awaited])
    sources = np.concatenate([launches, stops[earlier]])
    is_launch = np.arange(len(rows)) < len(work)

    # The GPU's clock may be a little behind the host's, so that every launch seems that much slower.
    since_launch_ns = work.starts - work.handed_ns
    lag_ns = np.where(is_launch, np.clip(since_launch_ns.min(), 0, _MOST_CLOCK_LAG_NS), 0)
    slack_ns = work.starts[rows] - np.concatenate([work.handed_ns, work.ends[earlier]]) - lag_ns
    least_ns = np.full(len(work), FAR_FUTURE_NS)
    np.minimum.at(least_ns, rows, slack_ns)
    is_deciding = slack_ns == least_ns[rows]
    delay_ns = np.maximum(least_ns - LONGEST_LATENCY_NS, 0)

    # An edge that did not decide the start takes as long as those of its kind that did.
    latency_ns = slack_ns - delay_ns[rows]
    for kind in (is_launch, ~is_launch):
        seen_ns = latency_ns[kind & is_deciding & (delay_ns[rows] == 0)]
        usual_ns = max(int(np.median(seen_ns)), 0) if len(seen_ns) else _USUAL_LATENCY_NS
        latency_ns[kind & ~is_deciding] = np.minimum(latency_ns[kind & ~is_deciding], usual_ns)

    delayed = np.flatnonzero(delay_ns)
    ready = starts.copy()
    ready[delayed] = window.builder.instants((work.starts - delay_ns)[delayed])
    window.connect(sources, ready[rows], work.launch_ns[rows], duration_ns=latency_ns + lag_ns, role=Role.ORDER)
    window.connect(
        ready[delayed], starts[delayed], work.launch_ns[delayed], duration_ns=delay_ns[delayed], role=Role.UNEXPLAINED
    )


def _across_streams(window: Window, work: DeviceWork, bases: Counter[Basis]) -> tuple[Integers, Integers]:
    """Pairs of a row that is waited for and the row that waits."""
    pairs: dict[tuple[int, int], Basis] = {}
    if len(work.streams) > 1:
        recorded = _recorded(window, work)
        inferred = [*_by_timing(work), *([] if recorded else _by_calls(window, work))]
        pairs = dict.fromkeys(inferred, Basis.INFERRED_STREAM_WAIT) | dict.fromkeys(recorded, Basis.RECORDED)
    awaited, waiting = np.array(list(pairs), np.int64).reshape(-1, 2).T
    is_possible = (work.table["lane"][awaited] != work.table["lane"][waiting]) & (awaited < waiting)
    is_possible &= work.queued_ns[awaited] <= work.queued_ns[waiting]
    is_possible &= work.ends[awaited] <= work.starts[waiting] + CLOCK_ERROR_NS
    bases.update(basis for basis, counts in zip(pairs.values(), is_possible.tolist(), strict=True) if counts)
    return awaited[is_possible], waiting[is_possible]


def _recorded(window: Window, work: DeviceWork) -> list[tuple[int, int]]:
    records = SyncRecords(window, work)
    pairs = []
    for call in _stream_waits(window) if records else ():
        awaited = records.event_of(call)
        stream = records.stream_of(call)
        waiting = stream.first_since(int(call["start_ns"])) if stream else None
        if awaited is not None and waiting is not None:
            pairs.append((awaited, waiting))
    return pairs


def _by_calls(window: Window, work: DeviceWork) -> list[tuple[int, int]]:
    """A call that makes a stream wait is taken to be for its thread's next launch, and for all other streams."""
    calls = window.trace.calls
    waits = _stream_waits(window)
    launched = np.flatnonzero(work.call != NONE)
    launched = launched[np.argsort(work.launch_ns[launched], kind="stable")]
    pairs = []
    for lane in np.unique(waits["lane"]).tolist():
        own = launched[calls["lane"][work.call[launched]] == lane]
        waited_ns = np.sort(ends(waits[waits["lane"] == lane]))
        position = np.searchsorted(work.launch_ns[own], waited_ns)
        is_followed = position < len(own)
        last_wait_ns = dict(zip(own[position[is_followed]].tolist(), waited_ns[is_followed].tolist(), strict=True))
        pairs += [(each, row) for row, time_ns in last_wait_ns.items() for each in work.last_of_each_stream(time_ns)]
    return pairs


def _by_timing(work: DeviceWork) -> list[tuple[int, int]]:
    """A row that was ready, and began only just after another ended, is taken to have waited for that one."""
    ready_ns = np.maximum(work.handed_ns, np.where(work.previous != NONE, work.ends[work.previous], NONE))
    last = work.last_to_end_by(work.starts)
    ended_ns = work.ends[last]
    has_waited = (last != NONE) & (ended_ns > ready_ns) & (work.starts - ended_ns <= LONGEST_LATENCY_NS)
    has_waited &= work.starts - ready_ns > _LEAST_WAIT_NS
    return list(zip(last[has_waited].tolist(), np.flatnonzero(has_waited).tolist(), strict=True))


def _stream_waits(window: Window) -> Events:
    calls = window.trace.calls
    result: Events = calls[window.holds(calls) & window.trace.named(calls, _STREAM_WAIT)]
    return result
