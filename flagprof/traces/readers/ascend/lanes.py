"""Sort the spans of `trace_view.json` into calls, ranges and the device's work."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from flagprof.model.events import NONE, Events, Info, Integers, Mask, distinct
from flagprof.traces.readers.ascend import tasks
from flagprof.traces.readers.ascend.decoding import Decoder, Facts
from flagprof.traces.readers.ascend.tasks import Kind

_HARDWARE = "Ascend Hardware"
_COMMUNICATION = ("HCCL", "Communication")
_RANGES = ("Python", "MsprofTx", "Python GC")
_NO_WORK = (
    *("Overlap Analysis", "Step Trace", "Training Trace", "AI CPU", "CCU", "Block Detail", "Fusion Task", "Biu Perf"),
    *("CANN", "AscendCL", "Runtime", "GE", "OS Runtime API"),
)
"""These are derived from the tasks, look into them, or are the host's."""
_CALL = re.compile(r"[A-Za-z]+@")
_DEVICE_LABEL = re.compile(r"NPU (\d{1,4})")

_OF_HOST = -1
_RANGE = -2
_UNREAD = -3
"""What a span is, where it has no `Kind`."""


@dataclass
class Spans:
    """Their rows still have the file's processes, lanes and connections."""

    compute: Events
    collectives: Events
    copies: Events
    passed_over: Events
    """The tasks that only wait or signal, and those that a collective is made of."""
    calls: Events
    ranges: Events


def sort_spans(spans: Events, decoder: Decoder, info: Info) -> Spans:
    keys = np.stack([spans["process"], spans["name"], spans["detail"], _is_on_a_plane(spans, decoder)], axis=1)
    distinct_keys, position = np.unique(keys, axis=0, return_inverse=True)
    names = list(decoder.strings)
    all_facts = list(decoder.facts)
    kinds = [
        _kind(decoder.process_names.get(process), names[name], all_facts[detail], bool(on_a_plane))
        for process, name, detail, on_a_plane in distinct_keys.tolist()
    ]
    kind = np.array(kinds, np.int64)[position.ravel()]
    if unread := distinct(spans["process"][kind == _UNREAD]).tolist():
        lanes = ", ".join(sorted({decoder.process_names.get(process, "no name")[:40] for process in unread})[:5])
        info.unread.append(f"it has lanes that flagprof does not read ({lanes}), which may be the device's work")
    _settle_devices(spans, kind > 0, decoder, info)

    # A collective may be listed as itself, as the kernel that carries it out, and as that kernel's task.
    is_listed = np.isin(spans["process"], _processes_named(decoder, *_COMMUNICATION))
    is_collective = (kind == Kind.COLLECTIVE) & is_listed
    for is_next_best in ((kind == Kind.HELPER) & is_listed, kind == Kind.COLLECTIVE, kind == Kind.HELPER):
        is_collective |= is_next_best & ~tasks.during(spans, spans[is_collective])
    is_copy = (kind == Kind.COPY) & ~_serves(spans, spans[is_collective], names)
    # A fused kernel shares its launch with its collective too, but has an operator's name.
    nameless = [index for index, name in enumerate(names) if tasks.is_named_by_the_runtime(name)]
    is_part = _is_connected(spans, spans[is_collective]) & np.isin(spans["name"], nameless)
    is_compute = (kind == Kind.COMPUTE) & ~is_part
    if unknown := set(spans[["name", "detail"]][(kind == Kind.UNKNOWN) & ~is_part].tolist()):
        types = sorted({(all_facts[facts].task_type or names[name])[:40] for name, facts in unknown})
        info.unread.append(f"it has device tasks that flagprof does not know ({', '.join(types[:5])}) or count")
    return Spans(
        compute=spans[is_compute],
        collectives=spans[is_collective],
        copies=spans[is_copy],
        passed_over=spans[(kind > 0) & ~(is_compute | is_collective | is_copy)],
        calls=spans[kind == _OF_HOST],
        ranges=spans[kind == _RANGE],
    )


def _kind(lane: str | None, name: str, facts: Facts, is_on_a_plane: bool) -> int:
    """The lanes' names come late in the file, and at the lowest level of detail CANN's has none."""
    if lane in _COMMUNICATION:
        kind = tasks.kind_of(name, "HCCL")
        return Kind.CONTROL if facts.is_part or is_on_a_plane or kind is Kind.COPY else kind
    if lane == _HARDWARE or (lane is None and facts.task_type is not None):
        return Kind.CONTROL if facts.is_part else tasks.kind_of(name, facts.task_type or "")
    if lane in _RANGES:
        return _RANGE
    if lane in _NO_WORK or (lane is None and _CALL.match(name)):
        return _OF_HOST
    return _UNREAD


def _is_on_a_plane(spans: Events, decoder: Decoder) -> Mask:
    """Under each group's collectives, threads of this name show the tasks that they are made of."""
    planes = [(process << 32) + lane for (process, lane), name in decoder.thread_names.items() if "Plane " in name]
    return np.isin((spans["process"].astype(np.int64) << 32) + spans["lane"], planes)


def _processes_named(decoder: Decoder, *names: str) -> list[int]:
    return [process for process, name in decoder.process_names.items() if name in names]


def _serves(spans: Events, collectives: Events, names: list[str]) -> Mask:
    """Which would, as copies, be a collective's own transfers. The trainer's copies are named after their call."""
    asked_for = [index for index, name in enumerate(names) if name.startswith(("MEMCPY", "MEMSET"))]
    result: Mask = _is_connected(spans, collectives)
    result |= ~np.isin(spans["name"], asked_for) & tasks.during(spans, collectives)
    return result


def _is_connected(spans: Events, collectives: Events) -> Mask:
    """Which were launched by the call that launched one of the collectives."""
    result: Mask = (spans["link"] != NONE) & np.isin(spans["link"], collectives["link"])
    return result


def _settle_devices(spans: Events, is_task: Mask, decoder: Decoder, info: Info) -> None:
    """Each device has lanes of its own. Only newer releases say which device that is."""
    processes: Integers = distinct(spans["process"][is_task])
    of_hardware = set(processes.tolist()) - set(_processes_named(decoder, *_COMMUNICATION))
    if len(of_hardware) < 2:
        return
    labels = [_DEVICE_LABEL.fullmatch(decoder.process_labels.get(process, "")) for process in processes.tolist()]
    devices = [int(label[1]) for label in labels if label]
    if len(devices) == len(labels) and len(set(devices)) == len(of_hardware):
        spans["device"][is_task] = np.array(devices)[np.searchsorted(processes, spans["process"][is_task])]
    else:
        info.is_mixed = True
        info.doubts.append(f"it holds {len(of_hardware)} devices' work, which is added up; give each rank's own file")
