"""The ranks, processes and devices that one file holds, each of which gets a summary of its own."""

from __future__ import annotations

from flagprof.model.categories import COMMUNICATION
from flagprof.model.devices import devices_of
from flagprof.model.events import Trace, distinct, where
from flagprof.model.summary import Source
from flagprof.model.timeline import Mark
from flagprof.summarise.collectives.work import in_categories


def sources_in(trace: Trace, path: str, marks: list[Mark]) -> list[Source]:
    """A source names its process only where the file has several, and its device only where the process has."""
    kernels = trace.kernels
    processes = _separate_processes(trace, marks)
    if not processes:
        if marks:  # A helper on a GPU of its own does not make the trainer one of two devices.
            kernels = where(kernels, kernels["process"] == marks[0].process)
        return _by_device(Source(path), devices_of(kernels), trace)
    sources = []
    for process in processes:
        sources += _by_device(Source(path, process), devices_of(where(kernels, kernels["process"] == process)), trace)
    return sources


def of_process(trace: Trace, marks: list[Mark], source: Source) -> tuple[Trace, list[Mark]]:
    """The events and the steps of a source's process, on all its devices."""
    if source.process is None:
        return trace, marks
    return trace.only(source.process), [mark for mark in marks if mark.process == source.process]


def _separate_processes(trace: Trace, marks: list[Mark]) -> list[int]:
    """None of them, where the file is of one process and its helpers."""
    stepping = {mark.process for mark in marks}
    with_kernels = set(distinct(trace.kernels["process"]).tolist())
    declared = {*trace.info.process_ranks, *trace.info.merged_processes}
    working = stepping | _communicating(trace)  # A helper marks no steps and runs no collectives.
    if not stepping and len(devices_of(trace.kernels)) > 1:
        working = with_kernels
    if len(working) <= 1 and not declared:
        return []
    return sorted(stepping | with_kernels | declared)


def _communicating(trace: Trace) -> set[int]:
    is_collective = in_categories(trace, trace.kernels, (), COMMUNICATION)
    return set(distinct(trace.kernels["process"][is_collective]).tolist())


def _by_device(source: Source, devices: list[int], trace: Trace) -> list[Source]:
    if len(devices) < 2 or trace.info.is_mixed:
        return [source]
    return [Source(source.path, source.process, device) for device in devices]
