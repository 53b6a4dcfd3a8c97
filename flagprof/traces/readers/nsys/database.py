"""Nsight Systems' SQLite export. A table with no rows may be absent, and columns come and go between releases."""

from __future__ import annotations

import re
from contextlib import closing
from pathlib import Path
from typing import Any

from flagprof.errors import FlagprofError
from flagprof.model.collectives import COLLECTIVE_PREFIX
from flagprof.model.events import NONE, OPAQUE_GRAPH, Content, Info, Trace
from flagprof.traces.io.database import Database, table_names, with_journals
from flagprof.traces.problems import no_data
from flagprof.traces.readers.nsys.diagnostics import read_diagnostics
from flagprof.traces.readers.nsys.nccl import NCCL_PREFIX, NcclRanges
from flagprof.traces.readers.nsys.payloads import Payloads
from flagprof.traces.readers.nsys.syncs import read_syncs
from flagprof.traces.rows import MAX_NS, Rows

_CUPTI = "CUPTI_ACTIVITY_KIND_"
_METADATA_TABLES = ("META_DATA_EXPORT", "EXPORT_META_DATA")
_OWN_TABLES = ("NVTX_EVENTS", "TARGET_INFO_SESSION_START_TIME", *_METADATA_TABLES)
_COPY_TABLES = {"MEMCPY": "Memcpy", "MEMCPY2": "Memcpy", "MEMSET": "Memset", "GRAPH_TRACE": OPAQUE_GRAPH}
_READ_TABLES = {"NVTX_EVENTS", *(_CUPTI + name for name in ("KERNEL", "RUNTIME", "DRIVER", *_COPY_TABLES))}
_TABLE_OF_EVENTS = re.compile(rf"NVTX_EVENTS|{_CUPTI}\w*(?:KERNEL|RUNTIME|DRIVER|MEMCPY|MEMSET|GRAPH_TRACE)")
_GPU_COLUMNS = "correlationId globalPid streamId deviceId graphId"

_NVTX_RANGES = (59, 60, 70, 71)  # Push/pop and start/end, from NVTX and from NVTXT files.
_NVTX_MARK = 34
_IDS_PER_FIELD = 1 << 24
"""A globalTid holds the ids of the machine, the process and the thread. The last two have 24 bits each."""
_NODE_ID_BITS = 32
"""A graphNodeId holds the graph's id above these bits."""
_EPOCH_NS = 10**17  # Times beyond this were exported with --ts-normalize.
_STARTS_WORK = re.compile("Launch|BeginCapture")
_MAX_RANGES_SHOWN = 5

_Strings = dict[Any, Any]
"""The table StringIds."""


def recognises(path: Path, head: bytes) -> bool:
    return any(name.startswith(_CUPTI) or name in _OWN_TABLES for name in table_names(path, head))


def members(path: Path) -> list[Path]:
    return with_journals(path)


def read(path: Path, shown_as: Path | None = None) -> Trace:
    """`shown_as` is the report that messages name, where `path` is a temporary export of it."""
    info = Info("nsys")
    rows = Rows(info)
    with closing(Database(path, info)) as database:
        strings = dict(database.rows("StringIds", "id value"))
        _read_calls(database, rows, strings)
        _read_ranges(database, rows, strings)
        kernel_device = _read_kernels(database, rows, strings)
        copy_device = _read_copies(database, rows)
        syncs = read_syncs(database, lambda global_id: _process_and_thread(rows, global_id)[0])
        read_diagnostics(database, info)
        _describe(database, info, copy_device if kernel_device is None else kernel_device)
        (session_start_ns,) = next(database.rows("TARGET_INFO_SESSION_START_TIME", "", "utcEpochNs"), (0,))
    trace = rows.trace()
    trace.syncs = syncs
    if trace.is_empty:
        raise _why_empty(shown_as or path, info)
    if len(trace.calls) or trace.has_gpu_work:
        info.gpu_traced = True
    if isinstance(session_start_ns, int) and 0 < session_start_ns < MAX_NS:
        _move_to_the_epoch(trace, session_start_ns)
    return trace


def _describe(database: Database, info: Info, device_id: Any) -> None:
    if any(name.startswith(_CUPTI) for name in database.tables):
        info.gpu_traced = True
    if unknown := sorted(filter(_TABLE_OF_EVENTS.match, database.tables - _READ_TABLES)):
        info.unread.append(f"it has tables that flagprof does not read, such as {unknown[0][:60]}")
    device_names = dict(database.rows("TARGET_INFO_GPU", "", "id name"))
    if device_id is not None and device_names.get(device_id):
        info.device = str(device_names[device_id])
    for table in _METADATA_TABLES:
        metadata = dict(database.rows(table, "", "name value"))
        if version := metadata.get("EXPORT_PRODUCT_VERSION"):
            info.versions["nsys"] = str(version)


def _why_empty(path: Path, info: Info) -> FlagprofError:
    if info.unread:
        return FlagprofError(
            f"{path} is from a release of nsys that flagprof does not know: {info.unread[0]}. "
            "Upgrade flagprof, or record with an older nsys."
        )
    if info.doubts:
        return no_data(path, info, info.doubts[0], "Check that this nsys supports the GPU and its driver")
    cause = "it has no CUDA or NVTX event, so the capture range never opened or this process did not use the GPU"
    return no_data(path, info, cause, "Record with --trace=cuda,nvtx, and let the run reach the window")


def _move_to_the_epoch(trace: Trace, session_start_ns: int) -> None:
    for table in trace.tables.values():
        start = table["start_ns"]
        start[(start != NONE) & (start < _EPOCH_NS)] += session_start_ns


def _process_and_thread(rows: Rows, global_id: Any) -> tuple[int, int]:
    """From a globalTid or a globalPid."""
    if not isinstance(global_id, int):  # Old exports leave it out, and hold one process.
        return next(iter(rows.processes.values()), 0), 0
    machine_and_pid, thread = divmod(global_id, _IDS_PER_FIELD)
    return rows.processes[divmod(machine_and_pid, _IDS_PER_FIELD)], thread


def _read_calls(database: Database, rows: Rows, strings: _Strings) -> None:
    for table in ("RUNTIME", "DRIVER"):
        calls = database.rows(_CUPTI + table, "start end correlationId", "nameId globalTid returnValue")
        for start, end, link, name_id, global_id, status in calls:
            name = str(strings.get(name_id, "unnamed call"))
            if status and _STARTS_WORK.search(name):
                name = f"failed {name}"  # It ran nothing, so no check may take it for a launch.
            if end is None:
                end = start
            process, thread = _process_and_thread(rows, global_id)
            rows.add(Content.CALLS, start, end, name, process, thread, link)


def _read_ranges(database: Database, rows: Rows, strings: _Strings) -> None:
    unfinished = []
    payloads = Payloads(database)
    nccl = NcclRanges()
    labelled_processes = set()
    nvtx_events = database.rows(
        "NVTX_EVENTS", "start", "end eventType text textId globalTid domainId jsonText binaryData"
    )
    for start, end, kind, text, text_id, global_id, domain, json_text, blob in nvtx_events:
        label = text or strings.get(text_id)
        if kind == _NVTX_MARK:
            rows.add(Content.RANGES, start, start, label, *_process_and_thread(rows, global_id), None)
        elif end is not None and (kind is None or kind in _NVTX_RANGES):
            process, thread = _process_and_thread(rows, global_id)
            rows.add(Content.RANGES, start, end, label, process, thread, None)
            if str(label).startswith(NCCL_PREFIX):
                nccl.note(str(label), start, end, process, thread, payloads.numbers(domain, json_text, blob))
            elif str(label).startswith(COLLECTIVE_PREFIX):
                labelled_processes.add(process)
        elif kind in _NVTX_RANGES:
            unfinished.append(str(label)[:60])
    nccl.add_labels(rows, except_processes=labelled_processes)  # flagprof's own labels say more.
    if unfinished:  # Part of a step would pass for a whole one with fewer kernels.
        shown = ", ".join(list(dict.fromkeys(unfinished))[:_MAX_RANGES_SHOWN])
        rows.info.warnings.append(f"{len(unfinished)} NVTX range(s) never ended, and are left out: {shown}.")


def _read_kernels(database: Database, rows: Rows, strings: _Strings) -> Any:
    """Returns the id of a device that ran a kernel, or None."""
    device = None
    kernels = database.rows(_CUPTI + "KERNEL", "start end", f"{_GPU_COLUMNS} graphNodeId demangledName shortName")
    for start, end, link, global_id, stream, device, graph, node, long_name_id, short_name_id in kernels:
        name = strings.get(long_name_id) or strings.get(short_name_id) or "unnamed kernel"
        if not graph and isinstance(node, int):
            graph = node >> _NODE_ID_BITS
        process, _thread = _process_and_thread(rows, global_id)
        rows.add(Content.KERNELS, start, end, name, process, stream, link, graph, device)
    return device


def _read_copies(database: Database, rows: Rows) -> Any:
    """Returns the id of a device that made a copy, or None."""
    first_device = None
    for table, name in _COPY_TABLES.items():
        copies = database.rows(_CUPTI + table, "start end", _GPU_COLUMNS)
        for start, end, link, global_id, stream, device, graph in copies:
            process, _thread = _process_and_thread(rows, global_id)
            rows.add(Content.COPIES, start, end, name, process, stream, link, graph, device)
            if first_device is None:
                first_device = device
    return first_device
