"""`kernel_details.csv`: a row for each compute task and collective, with its step's number and nothing of the host."""

from __future__ import annotations

import heapq
import re
from pathlib import Path

import numpy as np

from flagprof.model.events import (
    NONE,
    PLACED_BY_NUMBER,
    Content,
    Events,
    Integers,
    Trace,
    distinct,
    ends,
    events,
    joined,
)
from flagprof.model.links import add_stand_ins, give_links
from flagprof.traces.io.csv_table import Table, header
from flagprof.traces.problems import no_data
from flagprof.traces.readers.ascend import tasks
from flagprof.traces.readers.ascend.description import described
from flagprof.traces.readers.ascend.tasks import Kind
from flagprof.traces.rows import Rows

_START = "Start Time(us)"
_DURATION = "Duration(us)"
_CORE = "Accelerator Core"
_STEP_COLUMNS = ("Step Id", "Step ID", "Step")
_NS_PER_US = 1000
_NUMBER = re.compile(r"\s*([0-9]{1,9})(?:[.,]0*)?\s*")
_ABSENT = ("", "N/A")
_STEP = "graph"
"""The column that holds a row's step number plus one, until the steps have been made."""
_HELPERS = "helpers"


def recognises(path: Path, head: bytes) -> bool:
    return {"Name", _CORE, _START, _DURATION} <= set(header(head))


def read(path: Path) -> Trace:
    rows = Rows(described(path))
    info = rows.info
    info.gpu_traced = True
    info.absent_tables = [Content.COPIES, Content.OPERATORS]
    _read_rows(Table(path, info), rows)
    trace = rows.trace()
    trace.kernels["lane"] -= 1
    helpers = rows.table(_HELPERS)
    helpers["lane"] -= 1
    collectives = trace.kernels[trace.kernels["link"] == Kind.COLLECTIVE]
    trace.kernels = joined([trace.kernels, helpers[~tasks.during(helpers, collectives)]])
    if not len(trace.kernels):
        raise no_data(path, info, "it has no rows, so no kernel ran while tracing was on", "Record it again")
    trace.kernels["link"] = NONE
    give_links(trace)
    _give_lanes(trace.kernels)
    _add_steps(trace)
    return trace


def _read_rows(table: Table, rows: Rows) -> None:
    """Each row's `link` is its kind, and its `lane` is its stream plus one."""
    step_column = next((column for column in _STEP_COLUMNS if column in table.columns), "")
    columns = ["Name", _CORE, _START, _DURATION, step_column, "Stream ID", "Device_id"]
    for name, core, start, duration, step, stream, device in table.rows(columns, []):
        kind = tasks.kind_of(name, core)
        if kind is Kind.CONTROL:
            continue
        if kind in (Kind.COLLECTIVE, Kind.HELPER):
            name, _group = tasks.collective_named(name)
        start_ns = table.nanoseconds(_START, start, _NS_PER_US)
        end_ns = 0  # It then counts as untimed.
        if duration.strip() not in _ABSENT:
            end_ns = start_ns + table.nanoseconds(_DURATION, duration, _NS_PER_US)
        if step and step.strip() not in _ABSENT and _number(step) == NONE:
            raise table.error(f"{step[:40]!r} in the column {step_column} is no step's number")
        lane = NONE if kind is Kind.COLLECTIVE else _number(stream)
        into = _HELPERS if kind is Kind.HELPER else Content.KERNELS
        rows.add(into, start_ns, end_ns, name, 0, lane + 1, int(kind), _number(step) + 1, _number(device))


def _number(cell: str | None) -> int:
    match = _NUMBER.fullmatch(cell or "")
    return int(match[1]) if match else NONE


def _give_lanes(kernels: Events) -> None:
    """Kernels that name no stream get lanes on which none overlaps another, as none would on its stream."""
    rows = np.flatnonzero(kernels["lane"] == NONE)
    rows = rows[np.argsort(kernels["start_ns"][rows], kind="stable")]
    busy: list[tuple[int, int]] = []  # A heap of each lane's last end, with its number.
    lanes = []
    for start_ns, end_ns in zip(kernels["start_ns"][rows].tolist(), ends(kernels[rows]).tolist(), strict=True):
        lane = heapq.heappop(busy)[1] if busy and busy[0][0] <= start_ns else len(busy)
        heapq.heappush(busy, (end_ns, lane))
        lanes.append(tasks.FIRST_COLLECTIVE_LANE + lane)
    kernels["lane"][rows] = lanes


def _add_steps(trace: Trace) -> None:
    """A step's range runs from its first kernel's start to its last one's end."""
    kernels = trace.kernels
    numbers: Integers = np.where(kernels[_STEP] == NONE, NONE, kernels[_STEP] - 1)
    kernels[_STEP] = NONE
    is_timed = kernels["start_ns"] != NONE
    steps = distinct(numbers[is_timed & (numbers != NONE)]).tolist()
    ranges = events(len(steps), name=len(trace.strings) + np.arange(len(steps)))
    trace.strings += [f"Step {step}" for step in steps]
    for index, step in enumerate(steps):
        own = kernels[is_timed & (numbers == step)]
        ranges["start_ns"][index] = own["start_ns"].min()
        ranges["duration_ns"][index] = max(ends(own).max() - own["start_ns"].min(), 1)
    trace.ranges = ranges
    in_a_step = np.isin(numbers, steps)
    # At a step's very start, no other step can claim a launch.
    launch_ns = ranges["start_ns"][np.searchsorted(steps, numbers[in_a_step])]
    add_stand_ins(trace, PLACED_BY_NUMBER, kernels[in_a_step], launch_ns)
    if steps:
        trace.info.blind_spots.append(
            "it holds nothing of the host, so a step runs from its first kernel to its last, and the rest counts as "
            "time between steps; trace_view.json has the steps themselves"
        )
