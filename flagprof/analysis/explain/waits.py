"""The times in which the host waits, and what it waits for."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from flagprof.analysis.explain.device_work import DeviceWork
from flagprof.analysis.explain.records import Basis, SyncRecords
from flagprof.analysis.explain.streams import LONGEST_LATENCY_NS
from flagprof.analysis.explain.window import Exchanged, Window
from flagprof.model.collectives import WAIT_NAME
from flagprof.model.events import NONE, Events, Integers, Mask, ends, joined
from flagprof.model.host_time import PAUSE_NS, SYNCHRONISES
from flagprof.model.intervals import IntervalSet

_WHOLE_DEVICE = re.compile(r"(?:Device|Thread|Ctx)Synchronize|Free")
_MARKED_WAIT = re.compile(f"^{WAIT_NAME}$")
_FULL_QUEUE = 256
"""With this many launches pending, a slow launch is taken to wait for room. CUDA's queue holds about 1,000."""
_SLOW_LAUNCH = 3
"""As a multiple of the usual launch."""


@dataclass
class Wait:
    start_ns: int
    end_ns: int
    work: list[int] = field(default_factory=list)
    """The rows of `DeviceWork` whose ends it waits for."""
    exchanges: list[int] = field(default_factory=list)
    """The same among the collectives on the host."""
    call: int = NONE
    """For a blocking call, its row in the trace's calls."""
    copy: int = NONE
    """For a blocking copy, its row of `DeviceWork`."""


def find_waits(window: Window, work: DeviceWork, on_host: list[Exchanged], bases: Counter[Basis]) -> list[Wait]:
    """In order, and without overlap."""
    found = _for_host_collectives(window, on_host, bases)
    if window.host.sees_launches:
        found += _blocking_calls(window, work, bases) + _full_queues(window, work, bases)
    else:
        found += _during_bursts(window, work)
    waits: list[Wait] = []
    for wait in sorted(found, key=lambda wait: (wait.start_ns, -wait.end_ns)):
        wait.start_ns = max(wait.start_ns, waits[-1].end_ns if waits else window.start_ns)
        wait.end_ns = min(wait.end_ns, window.end_ns)
        if wait.end_ns > wait.start_ns:
            wait.work = [row for row in wait.work if work.queued_ns[row] < wait.end_ns]
            waits.append(wait)
    return waits


def _blocking_calls(window: Window, work: DeviceWork, bases: Counter[Basis]) -> list[Wait]:
    trace = window.trace
    rows = np.flatnonzero(window.host.is_blocking & window.holds(trace.calls) & _holds_the_step_up(window))
    calls = trace.calls[rows]
    records = SyncRecords(window, work)
    is_of_device = trace.named(calls, _WHOLE_DEVICE)
    synchronises = trace.named(calls, SYNCHRONISES)
    is_copy = (work.kernel == NONE) & (work.call != NONE)
    copy_of = dict(zip(work.call[is_copy].tolist(), np.flatnonzero(is_copy).tolist(), strict=True))
    last_launched = _last_launched(window, work, calls)
    last_ended = work.last_to_end_by(ends(calls))

    waits = []
    for index, (row, call) in enumerate(zip(rows.tolist(), calls, strict=True)):
        wait = Wait(int(call["start_ns"]), int(call["start_ns"] + call["duration_ns"]), call=row)
        if is_of_device[index]:
            wait.work = work.last_of_each_stream(wait.start_ns)
        elif not synchronises[index]:
            wait.copy = copy_of.get(row, NONE)
        elif recorded := _as_recorded(records, call):
            wait.work = recorded
            bases[Basis.RECORDED] += 1
        else:
            wait.work = [int(last_launched[index])]
            if last_ended[index] != NONE and work.ends[last_ended[index]] > wait.start_ns:
                wait.work.append(int(last_ended[index]))
            bases[Basis.INFERRED_BLOCKING_CALL] += 1
        wait.work = [each for each in wait.work if each != NONE and work.ends[each] <= wait.end_ns + LONGEST_LATENCY_NS]
        waits.append(wait)
    return waits


def _holds_the_step_up(window: Window) -> Mask:
    """For each call: whether it is the stepping thread's, or a training thread's while that one launches nothing."""
    calls = window.trace.calls
    is_stepping = calls["lane"] == window.host.stepping_thread
    launched_ns = np.sort(calls["start_ns"][is_stepping & window.host.is_launch])
    is_alone = np.searchsorted(launched_ns, calls["start_ns"]) == np.searchsorted(launched_ns, ends(calls))
    result: Mask = is_stepping | (is_alone & np.isin(calls["lane"], window.host.training_threads))
    return result


def _as_recorded(records: SyncRecords, call: Events) -> list[int]:
    awaited = records.event_of(call)
    if awaited is None and (stream := records.stream_of(call)):
        awaited = stream.last_before(int(call["start_ns"]) + 1)
    return [] if awaited is None else [awaited]


def _last_launched(window: Window, work: DeviceWork, calls: Events) -> Integers:
    """For each call, the row that a training thread launched last before it. Its stream is taken to be current."""
    lanes = window.trace.calls["lane"][work.call]
    rows = np.flatnonzero((work.call != NONE) & np.isin(lanes, window.host.training_threads))
    rows = rows[np.argsort(work.launch_ns[rows], kind="stable")]
    result: Integers = np.append(NONE, rows)[np.searchsorted(work.launch_ns[rows], calls["start_ns"])]
    return result


def _full_queues(window: Window, work: DeviceWork, bases: Counter[Basis]) -> list[Wait]:
    calls = window.trace.calls
    launches = calls[window.host.is_launch & ~window.host.is_blocking & window.holds(calls)]
    if not len(launches):
        return []
    usual_ns = int(np.percentile(launches["duration_ns"], 10))
    launches = launches[launches["duration_ns"] > _SLOW_LAUNCH * usual_ns]
    last = work.last_to_end_by(ends(launches))
    has_waited = (work.pending_at(launches["start_ns"]) >= _FULL_QUEUE) & (last != NONE)
    has_waited &= work.ends[last] > launches["start_ns"] + usual_ns
    has_waited &= ends(launches) - work.ends[last] <= LONGEST_LATENCY_NS
    bases[Basis.INFERRED_FULL_QUEUE] += int(has_waited.sum())
    spans = zip(launches["start_ns"][has_waited].tolist(), ends(launches)[has_waited].tolist(), strict=True)
    return [
        Wait(start + usual_ns, end, [row]) for (start, end), row in zip(spans, last[has_waited].tolist(), strict=True)
    ]


def _during_bursts(window: Window, work: DeviceWork) -> list[Wait]:
    """With no launch calls, the host is seen only while the GPU is idle."""
    starts, stops = work.bursts()
    spans = zip(starts.tolist(), stops.tolist(), work.last_to_end_by(stops).tolist(), strict=True)
    return [Wait(start_ns, stop_ns, [row]) for start_ns, stop_ns, row in spans if stop_ns <= window.end_ns]


def _for_host_collectives(window: Window, on_host: list[Exchanged], bases: Counter[Basis]) -> list[Wait]:
    if not on_host:
        return []
    trace = window.trace
    marked = np.sort(
        trace.ranges[window.holds(trace.ranges) & trace.named(trace.ranges, _MARKED_WAIT)], order="start_ns"
    )
    waits = [
        Wait(start_ns, end_ns)
        for start_ns, end_ns in zip(marked["start_ns"].tolist(), ends(marked).tolist(), strict=True)
    ]
    starts_ns = [wait.start_ns for wait in waits]
    active_ns = _active_instants(window)
    busy = IntervalSet(*np.array([(each.start_ns, each.end_ns) for each in on_host]).T)
    for index, each in enumerate(on_host):
        position = bisect_right(starts_ns, each.end_ns) - 1
        # A message's own range is closed just after the wait for it.
        late_ns = PAUSE_NS if each.call.messages[0].ends_when_awaited else 0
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


def _active_instants(window: Window) -> list[int]:
    """When a training thread begins or ends anything, in order."""
    trace = window.trace
    table = joined([trace.calls, trace.operators, trace.ranges])
    table = table[window.holds(table) & np.isin(table["lane"], window.host.training_threads)]
    times: list[int] = np.unique(np.concatenate([table["start_ns"], ends(table), window.starts, window.ends])).tolist()
    return times
