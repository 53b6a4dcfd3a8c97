"""torch.profiler's JSON, in the schemas from 2021 on, and flagprof's exported timelines, which have the same form."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from flagprof.errors import FlagprofError
from flagprof.model.events import NONE, TABLES, Info, Trace, events, joined
from flagprof.model.exported import EXPORT_FORMAT, ExportInfo
from flagprof.store import export as export_format
from flagprof.traces.io.json_events import EventStream
from flagprof.traces.io.json_text import first_character
from flagprof.traces.io.stream import Stream
from flagprof.traces.problems import NoDataError, OtherOutputError, no_data, without_repeats
from flagprof.traces.readers.kineto import autograd, collectives, merged, syncs
from flagprof.traces.readers.kineto.categories import Census
from flagprof.traces.readers.kineto.columns import ExportTableBuilder, TableBuilder
from flagprof.traces.readers.kineto.origins import OriginBuilder
from flagprof.traces.readers.kineto.sharing import sharing_of
from flagprof.traces.readers.names import rank_in_name
from flagprof.traces.readers.rocm.refusals import LEGACY_TIMELINE
from flagprof.traces.rows import GPU_TABLES

_OWN_KEYS = (b'"traceEvents"', b'"schemaVersion"', b'"distributedInfo"')
_OPENING_BYTES = 1024
_EXPORT = re.compile(rb'\A[^\[]{0,512}"%b"\s*:' % export_format.KEY.encode())
_LOOK_ALIKES = {
    LEGACY_TIMELINE.pattern: "the legacy rocprof, which flagprof does not read. Give the .stats.csv beside it",
    rb'"pid": "CPU functions"': "the legacy autograd profiler, which records no kernel. Record with torch.profiler",
}

_LIBRARIES = ("cuda_runtime", "cuda_driver", "cupti", "hip_runtime", "hip_driver", "roctracer", "rocprofiler-sdk")
_DROPPED = re.compile(r"exceeded max gpu buffer|dropped|stopped early|terminating tracing", re.I)
_PROFILER_STEP = re.compile(r"^ProfilerStep#")
_BASE_TIME = re.compile("[0-3]?[0-9]{1,18}")
"""It is below 2**62, so adding it to a time cannot overflow."""
_SECOND_NS = 10**9

_Metadata = dict[str, Any]


class _MayBeMergedError(Exception):
    """The file has to be read again, by the slower builder that can tell its processes apart."""


def recognises(path: Path, head: bytes) -> bool:
    opening = first_character(head)
    if opening == "[":
        return b'"ph"' in head
    return opening == "{" and any(key in head for key in _OWN_KEYS)


def is_export(path: Path) -> bool:
    return _EXPORT.match(Stream(path).head(_OPENING_BYTES)) is not None


def read(path: Path) -> Trace:
    if is_export(path):
        return _read_export(path)
    builder = TableBuilder()
    try:
        trace, _metadata = _read_events(path, Info("kineto"), builder)
    except _MayBeMergedError:
        builder = OriginBuilder()
        trace, _metadata = _read_events(path, Info("kineto"), builder)
    builder.census.describe(trace)
    is_step = trace.named(trace.operators, _PROFILER_STEP)  # Until 2022, annotations were written as operators.
    if is_step.any():
        trace.ranges = joined([trace.ranges, trace.operators[is_step]])
        trace.operators = trace.operators[~is_step]
    return trace


def _read_export(path: Path) -> Trace:
    info = ExportInfo(EXPORT_FORMAT)
    trace, metadata = _read_events(path, info, ExportTableBuilder())
    info.ranks = export_format.read_header(metadata.get(export_format.KEY), path)
    for exported in info.ranks:
        if exported.summary.rank is not None:
            info.process_ranks |= dict.fromkeys(exported.pids, exported.summary.rank)
    return trace


def _read_events(path: Path, info: Info, builder: TableBuilder) -> tuple[Trace, _Metadata]:
    # An event's origin depends on the events before it, so one process has to see them all.
    sharing = None if isinstance(builder, OriginBuilder) else sharing_of(builder)
    stream = EventStream(Stream(path), info, builder.decode, builder.convert, sharing)
    batches = []
    for batch in stream.batches():
        if builder.census.may_be_merged and not builder.tells_processes_apart:
            raise _MayBeMergedError
        batches.append(batch)
    # Popping frees each table's parts before the next table is joined.
    tables = {name: joined(batch.pop(name) for batch in batches if name in batch) for name in TABLES}
    if not any(len(table) for table in tables.values()):
        raise _why_empty(path, info, stream.metadata, builder.census)
    trace = Trace(info, list(builder.strings), **tables)
    _describe(info, stream.metadata)
    records = joined(batch.get(collectives.RECORDS, events()) for batch in batches)
    numbered = joined(batch.pop(autograd.RECORDS, events()) for batch in batches)
    if isinstance(builder, OriginBuilder):
        merged.separate(trace, [records, numbered], builder)
    if not info.is_mixed:
        waits = [batch[syncs.RECORDS] for batch in batches if syncs.RECORDS in batch]
        trace.syncs = syncs.joined(waits, trace.calls, is_merged=bool(info.merged_processes))
    collectives.add_records(trace, records)
    _note_reported_drops(info, stream.metadata)
    base_ns = _base_time_ns(stream.metadata)
    _settle_times(trace, base_ns)
    numbered["start_ns"] += base_ns
    trace.backwards = autograd.backwards(numbered.compress(numbered["duration_ns"] >= 0), trace)
    return trace, stream.metadata


def _why_empty(path: Path, info: Info, metadata: _Metadata, census: Census) -> FlagprofError:
    head = Stream(path).head(_OPENING_BYTES)
    for sign, explanation in _LOOK_ALIKES.items():
        if re.search(sign, head):
            return OtherOutputError(f"{path} is a timeline of {explanation}.")
    is_from_torch = "schemaVersion" in metadata
    is_named_as_a_rank = rank_in_name(path) is not None
    if census.unknown and not is_from_torch and not info.losses:
        message = (
            f"{path} is a Chrome timeline, but not one of torch.profiler's or hipprof's, so flagprof cannot tell "
            "its kernels from its other events. Record with a profiler that flagprof reads."
        )
        return NoDataError(message) if is_named_as_a_rank else OtherOutputError(message)
    error = no_data(path, info, "it has no kernel, call, operator or range of torch.profiler's", "Record it again")
    # A process that is no rank, such as vLLM's front end, leaves a whole and empty trace beside those of the ranks.
    is_a_rank = is_named_as_a_rank or "distributedInfo" in metadata
    if is_from_torch and not is_a_rank and not info.losses:
        return OtherOutputError(str(error))
    return error


def _base_time_ns(metadata: _Metadata) -> int:
    """The time since the Unix epoch from which the events' times count, or 0 where the file gives none."""
    base = metadata.get("baseTimeNanoseconds")
    if isinstance(base, (int, str)) and _BASE_TIME.fullmatch(str(base)):
        return int(base)
    return 0


def _settle_times(trace: Trace, base_ns: int) -> None:
    """Mark the GPU records for which the tracer got no timing, and move the rest to the Unix epoch."""
    zero_is_too_early = len(trace.calls) > 0 and trace.calls["start_ns"].min() >= _SECOND_NS
    for name, table in trace.tables.items():
        start = table["start_ns"]
        duration = table["duration_ns"]
        has_no_start = (start == 0) & ((duration == 0) | zero_is_too_early)
        is_untimed = has_no_start | (duration < 0)
        start += base_ns
        duration[duration < 0] = 0
        if name in GPU_TABLES:
            start[is_untimed] = NONE
            duration[is_untimed] = 0


def _describe(info: Info, metadata: _Metadata) -> None:
    distributed = metadata.get("distributedInfo")
    if isinstance(distributed, dict):
        info.rank = _count(distributed.get("rank"))
        info.world_size = _count(distributed.get("world_size"))
        info.groups = collectives.groups_in(distributed)
    devices = metadata.get("deviceProperties")
    if isinstance(devices, list) and devices and isinstance(devices[0], dict) and devices[0].get("name"):
        info.device = str(devices[0]["name"])
    for library in _LIBRARIES:
        if version := metadata.get(f"{library}_version"):
            info.versions[library] = str(version)
    info.gpu_traced = bool(info.versions and info.device)


def _note_reported_drops(info: Info, metadata: _Metadata) -> None:
    """Look through Kineto's log, which torch writes into the trace only up to 2.13."""
    for level in ("ERROR", "WARNING"):
        lines = metadata.get(level)
        if isinstance(lines, list):
            drops = [line for line in map(str, lines) if _DROPPED.search(line)]
            info.losses += without_repeats(f"the profiler reported: {line[:200]}" for line in drops)


def _count(value: object) -> int | None:
    text = str(value)
    return int(text) if re.fullmatch("[0-9]{1,6}", text) else None
