"""The times in which the host waits, and what it waits for."""

from __future__ import annotations

import re
from collections import Counter

import numpy as np

from flagprof.analysis.explain.device_work import DeviceWork
from flagprof.analysis.explain.host_waits import for_host_collectives
from flagprof.analysis.explain.records import Basis, SyncRecords
from flagprof.analysis.explain.streams import LONGEST_LATENCY_NS
from flagprof.analysis.explain.window import Exchanged, Wait, Window
from flagprof.model.events import NONE, Events, Integers, Mask, ends
from flagprof.model.host_time import CAUSES, SYNCHRONISES, HostCause
from flagprof.model.intervals import IntervalSet

_WHOLE_DEVICE = re.compile(r"(?:Device|Thread|Ctx)Synchronize|Free")
_FULL_QUEUE = 256
"""With this many launches pending, a slow launch is taken to wait for room. CUDA's queue holds about 1,000."""
_LEAST_SILENCE_NS = 1_000_000
_MAY_HIDE_A_WAIT = (HostCause.HOST, HostCause.LAUNCH, HostCause.SYNC)
_SLOW_LAUNCH = 3
"""As a multiple of the usual launch."""


def find_waits(window: Window, work: DeviceWork, on_host: list[Exchanged], bases: Counter[Basis]) -> list[Wait]:
    """In order, and without overlap."""
    found = for_host_collectives(window, on_host, bases)
    if window.host.sees_launches:
        found += _blocking_calls(window, work, bases) + _full_queues(window, work, bases)
        found += _unrecorded(window, work, found, bases)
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
    last_launched = _last_launched(window, work, calls["start_ns"])
    last_ended = work.last_to_end_by(ends(calls))

    waits = []
    for index, (row, call) in enumerate(zip(rows.tolist(), calls, strict=True)):
        wait = Wait(int(call["start_ns"]), int(call["start_ns"] + call["duration_ns"]), call=row)
        if is_of_device[index]:
            wait.work = work.last_of_each_stream(wait.start_ns + 1)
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


def _last_launched(window: Window, work: DeviceWork, times_ns: Integers) -> Integers:
    """For each time, the row that a training thread launched last before it. Its stream is taken to be current."""
    lanes = window.trace.calls["lane"][work.call]
    rows = np.flatnonzero((work.call != NONE) & np.isin(lanes, window.host.training_threads))
    rows = rows[np.argsort(work.launch_ns[rows], kind="stable")]
    result: Integers = np.append(NONE, rows)[np.searchsorted(work.launch_ns[rows], times_ns)]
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


def _unrecorded(window: Window, work: DeviceWork, known: list[Wait], bases: Counter[Basis]) -> list[Wait]:
    """A trainer that does nothing until its last launch is done, and goes on at once, waits in a call that we lack."""
    if not len(work):
        return []
    active_ns = window.active_ns
    starts = active_ns[:-1][np.diff(active_ns) >= _LEAST_SILENCE_NS]
    stops = active_ns[1:][np.diff(active_ns) >= _LEAST_SILENCE_NS]
    last = _last_launched(window, work, starts)
    since_done_ns = stops - work.ends[last]
    has_waited = (last != NONE) & (since_done_ns >= 0) & (since_done_ns <= LONGEST_LATENCY_NS)
    has_waited &= np.isin(window.host.causes_at(starts), [CAUSES.index(cause) for cause in _MAY_HIDE_A_WAIT])
    waiting = IntervalSet(*np.array([(wait.start_ns, wait.end_ns) for wait in known], np.int64).reshape(-1, 2).T)
    has_waited &= waiting.between(starts, stops) == 0
    bases[Basis.INFERRED_SILENT_WAIT] += int(has_waited.sum())
    found = zip(starts[has_waited].tolist(), stops[has_waited].tolist(), last[has_waited].tolist(), strict=True)
    return [Wait(start_ns, stop_ns, [row]) for start_ns, stop_ns, row in found]


def _during_bursts(window: Window, work: DeviceWork) -> list[Wait]:
    """With no launch calls, the host is seen only while the GPU is idle."""
    starts, stops = work.bursts()
    spans = zip(starts.tolist(), stops.tolist(), work.last_to_end_by(stops).tolist(), strict=True)
    return [Wait(start_ns, stop_ns, [row]) for start_ns, stop_ns, row in spans if stop_ns <= window.end_ns]
