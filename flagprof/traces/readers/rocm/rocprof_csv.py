"""rocprofv3's CSV files. One process writes a set of them, with one prefix, and any of them stands for the set."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from flagprof.errors import FlagprofError
from flagprof.model.events import NONE, Info, Trace, joined
from flagprof.model.links import link
from flagprof.traces.io.csv_table import Table, header
from flagprof.traces.io.stream import Stream
from flagprof.traces.problems import OtherOutputError
from flagprof.traces.readers.rocm import common
from flagprof.traces.rows import Rows

_TIMES = ["Start_Timestamp", "End_Timestamp"]
_KINDS = {
    "counters": {"Correlation_Id", "Dispatch_Id", "Kernel_Name", "Counter_Name"},
    "kernels": {"Correlation_Id", "Kernel_Name", *_TIMES},
    "calls": {"Correlation_Id", "Domain", "Function", *_TIMES},
    "copies": {"Correlation_Id", "Direction", *_TIMES},
    "agents": {"Node_Id", "Agent_Type", "Name"},
}
_KERNELS = "kernel_trace"
_ENDINGS = (
    *(_KERNELS, "counter_collection", "hip_api_trace", "marker_api_trace", "rccl_api_trace", "regions_trace"),
    *("hsa_api_trace", "memory_copy_trace", "agent_info"),
)
_MEMBER = re.compile(rf"(.*?)({'|'.join(_ENDINGS)})\.csv(?:\.gz)?", re.S)
_PID_IN_NAME = re.compile(r"(?:^|_)(\d{1,7})_$")


def recognises(path: Path, head: bytes) -> bool:
    return _kind(header(head)) is not None


def members(path: Path) -> list[Path]:
    if not (match := _MEMBER.fullmatch(path.name)):
        return [path]
    found = []
    for ending in _ENDINGS:
        spellings = [path.with_name(f"{match[1]}{ending}.csv{packed}") for packed in ("", ".gz")]
        found += [path] if ending == match[2] else [each for each in spellings if each.is_file()][:1]
    return found


def read(path: Path) -> Trace:
    rows = common.builder()
    info = rows.info
    tables: dict[str, list[Table]] = {kind: [] for kind in _KINDS}
    for file in members(path):
        table = Table(file, info)
        if kind := _kind(table.columns):
            tables[kind].append(table)
        elif _KERNELS in file.name:
            cause = "its header is not rocprofv3's" if Stream(file).head().strip() else "it is empty"
            raise FlagprofError(f"{file} holds no data: {cause}. Copy or record it again.")
        elif "agent_info" not in file.name:
            info.doubts.append(f"{file.name} is empty or not rocprofv3's, and was left out")
    timed = [table for table in tables["counters"] if _TIMES[0] in table.columns]
    if not (tables["kernels"] or tables["calls"] or tables["copies"] or timed):
        what = "counters with no timestamps" if tables["counters"] else "only a list of the machine's devices"
        raise OtherOutputError(
            f"{path} has no kernels: it holds {what}. Record with --kernel-trace, and give the kernel_trace.csv."
        )

    owners = _Owners(rows, path)
    hsa = [table for table in tables["calls"] if "hsa_api_trace" in table.path.name]
    for table in tables["calls"]:
        if table not in hsa:
            _read_calls(table, rows, owners)
    for table in tables["kernels"][:1] or timed:
        _read_work(table, rows, owners, "kernels", "Kernel_Name")
    for table in tables["copies"]:
        _read_work(table, rows, owners, "copies", "Direction")
    if timed and not tables["kernels"]:
        common.note_counters(info)
    for table in hsa if _unmatched(rows) or not len(rows.table("kernels")) else ():  # They run to gigabytes.
        _read_calls(table, rows, owners)
    info.device = next(filter(None, map(_device, tables["agents"])), None)

    if len(rows.table("calls")) and 2 * _unmatched(rows) > len(rows.table("kernels")):
        info.partial_by_design = True
        info.doubts.append("most kernels match no call: the files were filtered, or are not from one run")
    trace = common.finish(rows, path)
    if tables["kernels"] and not len(trace.kernels):
        info.partial_by_design = False  # Kernel tracing was on.
    return trace


class _Owners:
    """Whose a row is. The files of GPU work have no column for it."""

    def __init__(self, rows: Rows, path: Path) -> None:
        self._processes = rows.processes
        self._known: dict[tuple[Any, Any], int] = {}
        member = _MEMBER.fullmatch(path.name)
        named = _PID_IN_NAME.search(member[1]) if member else None
        self._pid_in_name = int(named[1]) if named else None

    def of(self, guid: str | None, pid: int | None, thread: int | None) -> int:
        if pid is None:
            if (known := self._known.get((guid, thread), self._known.get((guid, None)))) is not None:
                return known
            pid = self._pid_in_name or thread or 0
        process = self._known[guid, thread] = self._processes[guid, pid]
        self._known.setdefault((guid, None), process)
        return process


def _kind(columns: list[str]) -> str | None:
    return next((kind for kind, needed in _KINDS.items() if needed <= set(columns)), None)


def _read_calls(table: Table, rows: Rows, owners: _Owners) -> None:
    for guid, domain, name, pid, thread, link_id, start, end in table.rows(
        ["Guid", "Domain", "Function"], ["Process_Id", "Thread_Id", "Correlation_Id", *_TIMES], loose="Function"
    ):
        if end < start and len(str(end)) < len(str(start)) and end:  # The last cell of a file that is cut off.
            rows.unreadable += 1
        elif target := common.table_of(domain):
            rows.add(target, start, end, name, owners.of(guid, pid, thread), thread, link_id)


def _read_work(table: Table, rows: Rows, owners: _Owners, target: str, name_column: str) -> None:
    per_counter = "Counter_Name" in table.columns
    seen = set()
    numbers = ["Process_Id", "Thread_Id", "Dispatch_Id", "Stream_Id", "Queue_Id", "Correlation_Id", *_TIMES]
    for guid, name, agent, pid, thread, dispatch, stream, queue, link_id, start, end in table.rows(
        ["Guid", name_column, "Agent_Id"], numbers
    ):
        if per_counter:
            if (guid, pid, dispatch) in seen:
                continue
            seen.add((guid, pid, dispatch))
        process = owners.of(guid, pid, thread)
        rows.add(target, start, end, name, process, queue if stream is None else stream, link_id)
        if target == "kernels":
            rows.devices[process].add(agent)


def _unmatched(rows: Rows) -> int:
    sources = joined(rows.table(name) for name in ("calls", "ranges", common.HSA_CALLS))
    return int((link(rows.table("kernels"), sources) == NONE).sum())


def _device(table: Table) -> str | None:
    """Damage to this file costs only the name."""
    try:
        agents = Table(table.path, Info("")).rows(["Agent_Type", "Product_Name", "Name"], [])
        return next((common.device_name(*names) for kind, *names in agents if kind == "GPU"), None)
    except FlagprofError:
        return None
