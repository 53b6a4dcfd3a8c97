"""Nsight Systems' SQLite export. A table with no rows may be absent, and columns come and go between releases."""

from __future__ import annotations

import re
from contextlib import closing
from pathlib import Path
from typing import Any

from flagprof.errors import FlagprofError
from flagprof.model.events import NONE, OPAQUE_GRAPH, TABLES, Info, Trace
from flagprof.traces.io.database import Database, journals, table_names
from flagprof.traces.problems import no_data, without_repeats
from flagprof.traces.rows import Rows

_CUPTI = "CUPTI_ACTIVITY_KIND_"
_OWN_TABLES = ("NVTX_EVENTS", "TARGET_INFO_SESSION_START_TIME", "META_DATA_EXPORT", "EXPORT_META_DATA")
_COPY_TABLES = {"MEMCPY": "Memcpy", "MEMCPY2": "Memcpy", "MEMSET": "Memset", "GRAPH_TRACE": OPAQUE_GRAPH}
_READ_TABLES = {"NVTX_EVENTS", *(_CUPTI + name for name in ("KERNEL", "RUNTIME", "DRIVER", *_COPY_TABLES))}
_TABLE_OF_EVENTS = re.compile(rf"NVTX_EVENTS|{_CUPTI}\w*(?:KERNEL|RUNTIME|DRIVER|MEMCPY|MEMSET|GRAPH_TRACE)")
_RANGES = (59, 60, 70, 71)  # Push/pop and start/end, from NVTX and from NVTXT files.
_MARK = 34
_ERROR = 3
_ID_BITS = 24
_EPOCH_NS = 10**17  # Times beyond this were exported with --ts-normalize.
_STARTS_WORK = re.compile("Launch|BeginCapture")
_LOSS = re.compile(r"\b(?:dropped|lost|discarded|overflow(?:ed)?)\b|ran out of|size limit", re.I)
_NO_LOSS = re.compile(r"\b(?:might|may)\b|:\s*0\b|\b(?:0|no) (?:\w+ ){0,3}(?:dropped|lost)", re.I)
_OTHER_SOURCE = re.compile(r"sampl|sched|OS runtime|backtrace|ftrace|\bperf\b|\bETW\b|metrics|context switch", re.I)
_FAILED_FLUSH = re.compile(r"Flush\w* returned.*CUPTI_ERROR")
_NO_CUDA = re.compile(r"(?:No|Zero) CUDA events", re.I)
_WORTH_SHOWING = re.compile(r"driver version.*not supported", re.I)


def recognises(path: Path, head: bytes) -> bool:
    return any(name.startswith(_CUPTI) or name in _OWN_TABLES for name in table_names(path, head))


def members(path: Path) -> list[Path]:
    return [path, *journals(path)]


def read(path: Path, shown_as: Path | None = None) -> Trace:
    info = Info("nsys")
    rows = Rows(info)
    with closing(Database(path, info)) as database:
        strings = dict(database.rows("StringIds", "id value"))
        _read_host(database, rows, strings)
        device = _read_gpu(database, rows, strings)
        _read_diagnostics(database, info)
        info.gpu_traced |= any(name.startswith(_CUPTI) for name in database.tables)
        if unknown := sorted(filter(_TABLE_OF_EVENTS.match, database.tables - _READ_TABLES)):
            info.unread.append(f"it has tables that flagprof does not read, such as {unknown[0][:60]}")
        names = dict(database.rows("TARGET_INFO_GPU", "", "id name"))
        info.device = str(name) if device is not None and (name := names.get(device)) else None
        for table in ("META_DATA_EXPORT", "EXPORT_META_DATA"):
            if version := dict(database.rows(table, "", "name value")).get("EXPORT_PRODUCT_VERSION"):
                info.versions["nsys"] = str(version)
        (base_ns,) = next(database.rows("TARGET_INFO_SESSION_START_TIME", "", "utcEpochNs"), (0,))
    trace = rows.trace()
    if trace.is_empty:
        cause = "it has no CUDA or NVTX event, so the capture range never opened or this process did not use the GPU"
        fix = "Record with --trace=cuda,nvtx, and let the run reach the window"
        if info.unread:
            raise FlagprofError(
                f"{shown_as or path} is from a release of nsys that flagprof does not know: {info.unread[0]}. "
                "Upgrade flagprof, or record with an older nsys."
            )
        if info.doubts:
            cause, fix = info.doubts[0], "Check that this nsys supports the GPU and its driver"
        raise no_data(shown_as or path, info, cause, fix)
    info.gpu_traced |= bool(len(trace.calls) or trace.has_gpu_work)
    for name in TABLES if isinstance(base_ns, int) and 0 < base_ns < 2**62 else ():
        start = getattr(trace, name)["start_ns"]
        start[(start != NONE) & (start < _EPOCH_NS)] += base_ns
    return trace


def _ids(rows: Rows, global_id: Any) -> tuple[int, int]:
    """The process and thread in a globalTid or globalPid. Above them are the ids of the machine."""
    if not isinstance(global_id, int):  # Old exports leave it out, and hold one process.
        return next(iter(rows.processes.values()), 0), 0
    rest, thread = divmod(global_id, 1 << _ID_BITS)
    return rows.processes[divmod(rest, 1 << _ID_BITS)], thread


def _read_host(database: Database, rows: Rows, strings: dict[Any, Any]) -> None:
    for table in ("RUNTIME", "DRIVER"):
        for start, end, link, name_id, thread, status in database.rows(
            _CUPTI + table, "start end correlationId", "nameId globalTid returnValue"
        ):
            name = str(strings.get(name_id, "unnamed call"))
            if status and _STARTS_WORK.search(name):
                name = f"failed {name}"  # It ran nothing, so no check may take it for a launch.
            rows.add("calls", start, start if end is None else end, name, *_ids(rows, thread), link)
    unfinished = []
    for start, end, kind, text, text_id, thread in database.rows(
        "NVTX_EVENTS", "start", "end eventType text textId globalTid"
    ):
        label = text or strings.get(text_id)
        if kind == _MARK:
            rows.add("ranges", start, start, label, *_ids(rows, thread), None)
        elif end is not None and (kind is None or kind in _RANGES):
            rows.add("ranges", start, end, label, *_ids(rows, thread), None)
        elif kind in _RANGES:
            unfinished.append(str(label)[:60])
    if unfinished:  # Part of a step would pass for a whole one with fewer kernels.
        shown = ", ".join(list(dict.fromkeys(unfinished))[:5])
        rows.info.warnings.append(f"{len(unfinished)} NVTX range(s) never ended, and are left out: {shown}.")


def _read_gpu(database: Database, rows: Rows, strings: dict[Any, Any]) -> Any:
    """Returns the id of a device that was used, or None."""
    used = None
    required, optional = "start end", "correlationId globalPid streamId deviceId graphId graphNodeId"
    for start, end, link, process, stream, device, graph, node, long, short in database.rows(
        _CUPTI + "KERNEL", required, f"{optional} demangledName shortName"
    ):
        name = strings.get(long) or strings.get(short) or "unnamed kernel"
        graph = graph or (node >> 32 if isinstance(node, int) else None)  # A node's id begins with its graph's.
        owner, _ = _ids(rows, process)
        rows.add("kernels", start, end, name, owner, stream, link, graph)
        rows.devices[owner].add(device)
        used = device
    for table, name in _COPY_TABLES.items():
        for start, end, link, process, stream, device, graph, _ in database.rows(_CUPTI + table, required, optional):
            rows.add("copies", start, end, name, _ids(rows, process)[0], stream, link, graph)
            used = device if used is None else used
    return used


def _read_diagnostics(database: Database, info: Info) -> None:
    """Complete captures also say that events "might be missing", so only a definite report of loss counts."""
    for text, severity in dict.fromkeys(database.rows("DIAGNOSTIC_EVENT", "", "text severity")):
        line = " ".join(str(text).split())
        info.gpu_traced |= _NO_CUDA.search(line) is not None
        claim = next((part for part in line.split(". ") if _LOSS.search(part) and not _NO_LOSS.search(part)), None)
        if claim and not _OTHER_SOURCE.search(claim) and "/" not in claim:  # A path may hold any word.
            info.losses.append(f"nsys reported: {line[:200].rstrip('.')}")
        elif _FAILED_FLUSH.search(line):  # A launch and its kernel go missing together, which no other check sees.
            info.doubts.append(f"nsys reported: {line[:200].rstrip('.')}")
        elif severity == _ERROR or _WORTH_SHOWING.search(line):
            info.warnings.append(f"nsys reported: {line[:200]}")
    info.losses, info.doubts, info.warnings = map(without_repeats, (info.losses, info.doubts, info.warnings))
