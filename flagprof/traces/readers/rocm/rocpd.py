"""The rocpd database of rocprofv3 and rocprof-sys, through its views. The table of environments is never read."""

from __future__ import annotations

import json
from contextlib import closing
from pathlib import Path

from flagprof.model.events import Trace
from flagprof.traces.io.database import Database, journals, table_names
from flagprof.traces.readers.rocm import common
from flagprof.traces.rows import Rows

# `stack_id` is the correlation id of the other formats. `corr_id` is the external one, and usually 0.
_IDS = "guid pid stack_id corr_id"


def recognises(path: Path, head: bytes) -> bool:
    names = table_names(path, head)
    is_rpd = "rocpd_op" in names  # The older rocmProfileData shares the prefix.
    return not is_rpd and (any(name.startswith("rocpd_") for name in names) or {"kernels", "regions"} <= names)


def members(path: Path) -> list[Path]:
    return [path, *journals(path)]


def read(path: Path) -> Trace:
    rows = common.builder()
    info = rows.info
    with closing(Database(path, info)) as database:
        categories = _read_regions(database, rows) | _read_work(database, rows, "kernels", "kernels")
        categories |= _read_work(database, rows, "memory_copies", "copies")
        if not len(rows.table("kernels")):
            _read_counted_kernels(database, rows)
        agents = database.rows("rocpd_info_agent", "", "type product_name name")
        info.device = next((common.device_name(*names) for kind, *names in agents if kind == "GPU"), None)
    if any(str(category).islower() for category in categories - {None}):  # rocprofv3's are in capitals.
        info.format = "rocprof-sys"
    return common.finish(rows, path)


def _read_regions(database: Database, rows: Rows) -> set[object]:
    categories = set()
    for start, end, name, category, guid, pid, stack, external, thread, extra in database.rows(
        "regions", "start end name category", f"{_IDS} tid extdata"
    ):
        categories.add(category)
        if table := common.table_of(category):
            label = _message(extra) if table == "ranges" else None
            rows.add(table, start, end, label or name, rows.processes[guid, pid or 0], thread, stack or external)
    return categories


def _read_work(database: Database, rows: Rows, view: str, table: str) -> set[object]:
    categories = set()
    for start, end, name, guid, pid, stack, external, category, stream, queue, graph, agent in database.rows(
        view, "start end name", f"{_IDS} category stream_id queue_id graph_exec_id agent_abs_index"
    ):
        categories.add(category)
        lane = queue if stream is None else stream
        process = rows.processes[guid, pid or 0]
        rows.add(table, start, end, name, process, lane, stack or external, graph)
        if table == "kernels":
            rows.devices[process].add(agent)
    return categories


def _read_counted_kernels(database: Database, rows: Rows) -> None:
    dispatches = dict.fromkeys(
        database.rows("counters_collection", "", "dispatch_id start end kernel_name guid pid stack_id queue_id")
    )
    for _, start, end, name, guid, pid, stack, queue in dispatches:
        rows.add("kernels", start, end, name, rows.processes[guid, pid or 0], queue, stack)
    if dispatches:
        common.note_counters(rows.info)


def _message(extra: object) -> str | None:
    """Until 2026 a range is named after the roctx function, and its label is in the extra data."""
    try:
        fields = json.loads(extra, strict=False) if isinstance(extra, str) else None
    except ValueError:
        return None
    message = fields.get("message") if isinstance(fields, dict) else None
    return message if isinstance(message, str) else None
