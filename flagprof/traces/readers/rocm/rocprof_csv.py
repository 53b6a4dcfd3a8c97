"""rocprofv3's CSV files. One process writes a set of them, with one prefix, and any of them stands for the set."""

from __future__ import annotations

import re
from enum import Enum, auto
from pathlib import Path

from flagprof.errors import FlagprofError
from flagprof.model.events import NONE, Content, Info, Trace, joined
from flagprof.model.links import link
from flagprof.traces.io import compression
from flagprof.traces.io.csv_table import Table, header
from flagprof.traces.io.stream import Stream
from flagprof.traces.problems import OtherOutputError
from flagprof.traces.readers.rocm import ROCPROFV3, common
from flagprof.traces.rows import Rows


class _Kind(Enum):
    """What one file of a set holds."""

    COUNTERS = auto()
    KERNELS = auto()
    CALLS = auto()
    COPIES = auto()
    AGENTS = auto()


_START = "Start_Timestamp"
_END = "End_Timestamp"
_REQUIRED_COLUMNS = {
    _Kind.COUNTERS: {"Correlation_Id", "Dispatch_Id", "Kernel_Name", "Counter_Name"},
    _Kind.KERNELS: {"Correlation_Id", "Kernel_Name", _START, _END},
    _Kind.CALLS: {"Correlation_Id", "Domain", "Function", _START, _END},
    _Kind.COPIES: {"Correlation_Id", "Direction", _START, _END},
    _Kind.AGENTS: {"Node_Id", "Agent_Type", "Name"},
}

_KERNELS_ENDING = "kernel_trace"
_HSA_ENDING = "hsa_api_trace"
_AGENTS_ENDING = "agent_info"
_ENDINGS = (
    _KERNELS_ENDING,
    "counter_collection",
    "hip_api_trace",
    "marker_api_trace",
    "rccl_api_trace",
    "regions_trace",
    _HSA_ENDING,
    "memory_copy_trace",
    _AGENTS_ENDING,
)
_MEMBER = re.compile(rf"(?P<prefix>.*?)(?P<ending>{'|'.join(_ENDINGS)})\.csv{compression.ANY_ENDING}", re.S)
_PID_IN_PREFIX = re.compile(r"(?:^|_)(\d{1,7})_$")


def recognises(path: Path, head: bytes) -> bool:
    return _kind(header(head)) is not None


def members(path: Path) -> list[Path]:
    own_name = _MEMBER.fullmatch(path.name)
    if not own_name:
        return [path]
    found = []
    for ending in _ENDINGS:
        if ending == own_name["ending"]:
            found.append(path)
        elif sibling := compression.existing_form(path.with_name(f"{own_name['prefix']}{ending}.csv")):
            found.append(sibling)
    return found


def read(path: Path) -> Trace:
    rows = common.new_rows()
    info = rows.info
    tables = _open_set(path, info)
    _read_set(path, tables, rows)
    info.device = next(filter(None, map(_device, tables[_Kind.AGENTS])), None)
    if len(rows.table(Content.CALLS)) and _count_unmatched_kernels(rows) > len(rows.table(Content.KERNELS)) / 2:
        info.partial_by_design = True
        info.doubts.append("most kernels match no call: the files were filtered, or are not from one run")
    trace = common.finish(rows, path)
    if tables[_Kind.KERNELS] and not len(trace.kernels):
        info.partial_by_design = False  # Kernel tracing was on.
    return trace


def _kind(columns: list[str]) -> _Kind | None:
    for kind, required in _REQUIRED_COLUMNS.items():
        if required <= set(columns):
            return kind
    return None


def _open_set(path: Path, info: Info) -> dict[_Kind, list[Table]]:
    tables: dict[_Kind, list[Table]] = {kind: [] for kind in _Kind}
    for file in members(path):
        table = Table(file, info)
        if kind := _kind(table.columns):
            tables[kind].append(table)
        elif _KERNELS_ENDING in file.name:
            cause = "its header is not rocprofv3's" if Stream(file).head().strip() else "it is empty"
            raise FlagprofError(f"{file} holds no data: {cause}. Copy or record it again.")
        elif _AGENTS_ENDING not in file.name:
            info.doubts.append(f"{file.name} is empty or not rocprofv3's, and was left out")
    return tables


def _read_set(path: Path, tables: dict[_Kind, list[Table]], rows: Rows) -> None:
    timed_counters = [table for table in tables[_Kind.COUNTERS] if _START in table.columns]
    if not (tables[_Kind.KERNELS] or tables[_Kind.CALLS] or tables[_Kind.COPIES] or timed_counters):
        what = "counters with no timestamps" if tables[_Kind.COUNTERS] else "only a list of the machine's devices"
        raise OtherOutputError(
            f"{path} has no kernels: it holds {what}. Record with --kernel-trace, and give the kernel_trace.csv."
        )
    owners = _Owners(rows, path)
    hsa_tables = [table for table in tables[_Kind.CALLS] if _HSA_ENDING in table.path.name]
    for table in tables[_Kind.CALLS]:
        if table not in hsa_tables:
            _read_calls(table, rows, owners)
    if tables[_Kind.KERNELS]:
        _read_gpu_work(tables[_Kind.KERNELS][0], rows, owners, Content.KERNELS, "Kernel_Name")
    elif timed_counters:
        for table in timed_counters:
            _read_gpu_work(table, rows, owners, Content.KERNELS, "Kernel_Name")
        common.note_counters(rows.info)
    for table in tables[_Kind.COPIES]:
        _read_gpu_work(table, rows, owners, Content.COPIES, "Direction")
    # HSA's calls run to gigabytes, so they are read only where the others leave something to explain.
    if _count_unmatched_kernels(rows) or not len(rows.table(Content.KERNELS)):
        for table in hsa_tables:
            _read_calls(table, rows, owners)


class _Owners:
    """Finds the process of each row. The files of GPU work have no column for it, so the calls' threads tell."""

    def __init__(self, rows: Rows, path: Path) -> None:
        self._processes = rows.processes
        self._pid_in_name = _pid_in_name(path)
        self._by_thread: dict[tuple[str | None, int | None], int] = {}
        """By guid and thread. Under the thread None is the first process that was seen with a guid."""

    def process(self, guid: str | None, pid: int | None, thread: int | None) -> int:
        if pid is None:
            if (guid, thread) in self._by_thread:
                return self._by_thread[guid, thread]
            if (guid, None) in self._by_thread:
                return self._by_thread[guid, None]
            pid = self._pid_in_name or thread or 0
        process = self._processes[guid, pid]
        self._by_thread[guid, thread] = process
        self._by_thread.setdefault((guid, None), process)
        return process


def _pid_in_name(path: Path) -> int | None:
    member = _MEMBER.fullmatch(path.name)
    if member and (pid := _PID_IN_PREFIX.search(member["prefix"])):
        return int(pid[1])
    return None


def _read_calls(table: Table, rows: Rows, owners: _Owners) -> None:
    texts = ["Guid", "Domain", "Function"]
    numbers = ["Process_Id", "Thread_Id", "Correlation_Id", _START, _END]
    for guid, domain, name, pid, thread, link_id, start, end in table.rows(texts, numbers, loose="Function"):
        if end < start and _has_lost_digits(end, start):
            rows.unreadable += 1
        elif target := common.table_of(domain):
            rows.add(target, start, end, name, owners.process(guid, pid, thread), thread, link_id)


def _has_lost_digits(end: int, start: int) -> bool:
    """The end is a row's last cell, so it is short in a file that is cut off."""
    return end != 0 and len(str(end)) < len(str(start))


def _read_gpu_work(table: Table, rows: Rows, owners: _Owners, target: Content, name_column: str) -> None:
    has_a_row_per_counter = "Counter_Name" in table.columns
    seen = set()
    texts = ["Guid", name_column, "Agent_Id"]
    numbers = ["Process_Id", "Thread_Id", "Dispatch_Id", "Stream_Id", "Queue_Id", "Correlation_Id", _START, _END]
    for guid, name, agent, pid, thread, dispatch, stream, queue, link_id, start, end in table.rows(texts, numbers):
        if has_a_row_per_counter:
            if (guid, pid, dispatch) in seen:
                continue
            seen.add((guid, pid, dispatch))
        process = owners.process(guid, pid, thread)
        lane = queue if stream is None else stream
        rows.add(target, start, end, name, process, lane, link_id, device=agent)


def _count_unmatched_kernels(rows: Rows) -> int:
    sources = joined(rows.table(name) for name in (Content.CALLS, Content.RANGES, common.HSA_CALLS))
    return int((link(rows.table(Content.KERNELS), sources) == NONE).sum())


def _device(table: Table) -> str | None:
    """Damage to this file costs only the name, so it is opened again with an Info that nobody sees."""
    try:
        agents = Table(table.path, Info(ROCPROFV3)).rows(["Agent_Type", "Product_Name", "Name"], [])
        return common.first_gpu_name(agents)
    except FlagprofError:
        return None
