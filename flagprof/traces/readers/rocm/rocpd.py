"""The rocpd database of rocprofv3 and rocprof-sys, through its views. The table of environments is never read."""

from __future__ import annotations

import json
from contextlib import closing
from pathlib import Path

from flagprof.model.events import Content, Trace
from flagprof.traces.io.database import Database, table_names, with_journals
from flagprof.traces.readers.rocm import ROCPROF_SYS, common
from flagprof.traces.rows import Rows

# `stack_id` is the correlation id of the other formats. `corr_id` is the external one, and usually 0.
_IDS = "guid pid stack_id corr_id"


def recognises(path: Path, head: bytes) -> bool:
    names = table_names(path, head)
    if "rocpd_op" in names:  # The older rocmProfileData shares the prefix.
        return False
    return any(name.startswith("rocpd_") for name in names) or {"kernels", "regions"} <= names


def members(path: Path) -> list[Path]:
    return with_journals(path)


def read(path: Path) -> Trace:
    rows = common.new_rows()
    info = rows.info
    with closing(Database(path, info)) as database:
        categories = _read_regions(database, rows)
        categories |= _read_gpu_work(database, rows, "kernels", Content.KERNELS)
        categories |= _read_gpu_work(database, rows, "memory_copies", Content.COPIES)
        if not len(rows.table(Content.KERNELS)):
            _read_counted_kernels(database, rows)
        info.device = common.first_gpu_name(database.rows("rocpd_info_agent", "", "type product_name name"))
    if any(str(category).islower() for category in categories - {None}):  # rocprofv3's are in capitals.
        info.format = ROCPROF_SYS
    return common.finish(rows, path)


def _read_regions(database: Database, rows: Rows) -> set[object]:
    """Read the calls and ranges, and return the categories that were met."""
    categories = set()
    regions = database.rows("regions", "start end name category", f"{_IDS} tid extdata")
    for start, end, name, category, guid, pid, stack, external, thread, extra in regions:
        categories.add(category)
        table = common.table_of(category)
        if table is None:
            continue
        if table is Content.RANGES:
            name = _label(extra) or name
        rows.add(table, start, end, name, rows.processes[guid, pid or 0], thread, stack or external)
    return categories


def _read_gpu_work(database: Database, rows: Rows, view: str, table: Content) -> set[object]:
    """Read one view into one table, and return the categories that were met."""
    categories = set()
    work = database.rows(view, "start end name", f"{_IDS} category stream_id queue_id graph_exec_id agent_abs_index")
    for start, end, name, guid, pid, stack, external, category, stream, queue, graph, agent in work:
        categories.add(category)
        lane = queue if stream is None else stream
        process = rows.processes[guid, pid or 0]
        rows.add(table, start, end, name, process, lane, stack or external, graph, agent)
    return categories


def _read_counted_kernels(database: Database, rows: Rows) -> None:
    one_per_counter = database.rows(
        "counters_collection", "", "dispatch_id start end kernel_name guid pid stack_id queue_id agent_abs_index"
    )
    dispatches = dict.fromkeys(one_per_counter)
    for _dispatch_id, start, end, name, guid, pid, stack, queue, agent in dispatches:
        rows.add(Content.KERNELS, start, end, name, rows.processes[guid, pid or 0], queue, stack, device=agent)
    if dispatches:
        common.note_counters(rows.info)


def _label(extra: object) -> str | None:
    """Until 2026 a range is named after the roctx function, and its label is in the extra data."""
    if not isinstance(extra, str):
        return None
    try:
        fields = json.loads(extra, strict=False)
    except ValueError:
        return None
    if isinstance(fields, dict) and isinstance(fields.get("message"), str):
        return str(fields["message"])
    return None
