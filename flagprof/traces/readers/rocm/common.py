"""What the formats of rocprofv3 and rocprof-sys have in common.

A kernel carries the id of the innermost traced thing that was open on the thread that launched it: a HIP call, an HSA
call inside that, or with neither traced, a marker range.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from flagprof.model.events import NONE, PLACED_BY_RANGE, Clock, Content, Events, Info, Trace, distinct, ends, joined
from flagprof.model.links import add_stand_ins, enclosing, give_links, link, place_by_time, without_launch
from flagprof.traces.problems import no_data
from flagprof.traces.readers.rocm import ROCPROFV3
from flagprof.traces.rows import Rows

HSA_CALLS = "hsa calls"
_CATEGORIES = {
    Content.KERNELS: r"kernel_dispatch",
    Content.COPIES: r"memory_copy",
    Content.CALLS: r"hip(?:_\w+)?|rccl(?:_api\w*)?",
    HSA_CALLS: r"hsa(?:_\w+)?",
    Content.RANGES: r"marker_(?:core\w*|api)|roctx|user|host|python",
}
_HIP_FUNCTION = re.compile("^(?:__)?hip")


@functools.lru_cache(256)
def table_of(category: object) -> str | None:
    """The table for a domain or category, as any of the formats spells it."""
    name = str(category).lower().removeprefix("rocm_")
    for table, pattern in _CATEGORIES.items():
        if re.fullmatch(pattern, name):
            return table
    return None


def new_rows() -> Rows:
    return Rows(Info(ROCPROFV3, clock=Clock.BOOT))


def device_name(product: object, architecture: object) -> str | None:
    """Some drivers give every product the same name. The architecture then says more."""
    if product and product != "AMD Radeon Graphics":
        return str(product)
    name = architecture or product
    return str(name) if name else None


def first_gpu_name(agents: Iterable[Sequence[object]]) -> str | None:
    """Each agent is its type, its product's name and its architecture."""
    for kind, product, architecture in agents:
        if kind == "GPU":
            return device_name(product, architecture)
    return None


def note_counters(info: Info) -> None:
    """The kernels come from counter records, which exist only for the kernels that were asked for."""
    info.partial_by_design = True
    info.blind_spots.append("the kernels are those for which counters were collected, which also distorts their times")


def finish(rows: Rows, path: Path) -> Trace:
    """The trace, with a launch or a stand-in for as much of the GPU's work as can be placed."""
    hsa_calls = rows.table(HSA_CALLS)
    trace = rows.trace()
    info = trace.info
    if trace.is_empty:
        cause = "it has no kernel, call or range, so the window never opened or this process did not use the GPU"
        raise no_data(path, info, cause, "Record with kernel, HIP and marker tracing, and let the run reach the window")
    info.gpu_traced = info.format == ROCPROFV3 or trace.has_gpu_work or bool(len(trace.calls))
    if info.gpu_traced and not len(trace.kernels):
        info.partial_by_design = True
        info.doubts.append("no kernel was recorded: either none ran, or kernel tracing was off")
    processes_with_calls = distinct(trace.calls["process"][trace.named(trace.calls, _HIP_FUNCTION)])
    _link_through_hsa(trace, hsa_calls)
    give_links(trace)
    _place_by_range(trace)
    place_by_time(trace, except_processes=processes_with_calls)
    return trace


def _link_through_hsa(trace: Trace, hsa_calls: Events) -> None:
    """Hand the work of an HSA call to the HIP call around it. An HSA call with none around it is the launch itself."""
    if not len(hsa_calls):
        return
    launches = hsa_calls[link(hsa_calls, without_launch(trace)) != NONE]  # There are millions of others.
    around = enclosing(launches, trace.calls)
    is_inside = around != NONE
    hip_links = trace.calls["link"][around[is_inside]]
    for table in (trace.kernels, trace.copies):
        launch = link(table, launches[is_inside])
        is_launched = launch != NONE
        table["link"][is_launched] = hip_links[launch[is_launched]]
    trace.calls = joined([trace.calls, launches[~is_inside]])


def _place_by_range(trace: Trace) -> None:
    """Give a stand-in to the work that carries the id of a marker range."""
    if not len(trace.ranges):
        return
    work = without_launch(trace)
    range_indexes = link(work, trace.ranges)
    has_range = range_indexes != NONE
    work = work[has_range]
    ranges = trace.ranges[range_indexes[has_range]]
    # The range may hold many steps, so its start is not enough. The kernel's own start is no earlier than its launch.
    last_ns = np.maximum(ends(ranges) - 1, ranges["start_ns"])
    add_stand_ins(trace, PLACED_BY_RANGE, work, np.clip(work["start_ns"], ranges["start_ns"], last_ns))
