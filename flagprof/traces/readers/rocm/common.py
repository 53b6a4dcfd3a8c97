"""What the formats of rocprofv3 and rocprof-sys have in common.

A kernel carries the id of the innermost traced thing that was open on the thread that launched it: a HIP call, an HSA
call inside that, or with neither traced, a marker range.
"""

from __future__ import annotations

import functools
import re
from pathlib import Path

import numpy as np

from flagprof.model.events import NONE, PLACED_BY_RANGE, PLACED_BY_TIME, Clock, Events, Info, Trace, ends, joined
from flagprof.model.links import add_stand_ins, enclosing, give_links, link, without_launch
from flagprof.traces.problems import no_data
from flagprof.traces.rows import Rows

HSA_CALLS = "hsa calls"
_TABLES = {
    "kernels": r"kernel_dispatch",
    "copies": r"memory_copy",
    "calls": r"hip(?:_\w+)?|rccl(?:_api\w*)?",
    HSA_CALLS: r"hsa(?:_\w+)?",
    "ranges": r"marker_(?:core\w*|api)|roctx|user|host|python",
}
_HIP = re.compile("^(?:__)?hip")


@functools.lru_cache(256)
def table_of(category: object) -> str | None:
    """The table for a domain or category, as any of the formats spells it."""
    name = str(category).lower().removeprefix("rocm_")
    return next((table for table, pattern in _TABLES.items() if re.fullmatch(pattern, name)), None)


def builder() -> Rows:
    return Rows(Info("rocprofv3", clock=Clock.BOOT))


def device_name(product: object, architecture: object) -> str | None:
    """Some drivers give every product the same name."""
    if not product or product == "AMD Radeon Graphics":
        return str(architecture or product or "") or None
    return str(product)


def note_counters(info: Info) -> None:
    """The kernels come from counter records, which exist only for the kernels that were asked for."""
    info.partial_by_design = True
    info.blind_spots.append("the kernels are those for which counters were collected, which also distorts their times")


def finish(rows: Rows, path: Path) -> Trace:
    hsa_calls = rows.table(HSA_CALLS)
    trace = rows.trace()
    info = trace.info
    if trace.is_empty:
        cause = "it has no kernel, call or range, so the window never opened or this process did not use the GPU"
        raise no_data(path, info, cause, "Record with kernel, HIP and marker tracing, and let the run reach the window")
    info.gpu_traced = info.format == "rocprofv3" or trace.has_gpu_work or bool(len(trace.calls))
    if info.gpu_traced and not len(trace.kernels):
        info.partial_by_design = True
        info.doubts.append("no kernel was recorded: either none ran, or kernel tracing was off")
    with_calls = np.unique(trace.calls["process"][trace.named(trace.calls, _HIP)])
    _through_hsa(trace, hsa_calls)
    give_links(trace)

    work = without_launch(trace)
    found = link(work, trace.ranges)
    work, around = work[found != NONE], trace.ranges[found[found != NONE]]
    # The range may hold many steps, so its start is not enough. The kernel's own start is no earlier than its launch.
    last_ns = np.maximum(ends(around) - 1, around["start_ns"])
    add_stand_ins(trace, PLACED_BY_RANGE, work, np.clip(work["start_ns"], around["start_ns"], last_ns))

    work = without_launch(trace)
    work = work[~np.isin(work["process"], with_calls) & (work["start_ns"] != NONE)]
    add_stand_ins(trace, PLACED_BY_TIME, work, work["start_ns"])
    return trace


def _through_hsa(trace: Trace, hsa_calls: Events) -> None:
    """Hand the work of an HSA call to the HIP call around it. Of millions of HSA calls, keep those that launch."""
    if not len(hsa_calls):
        return
    hsa_calls = hsa_calls[link(hsa_calls, without_launch(trace)) != NONE]
    outer = enclosing(hsa_calls, trace.calls)
    for table in (trace.kernels, trace.copies):
        call = link(table, hsa_calls[outer != NONE])
        table["link"][call != NONE] = trace.calls["link"][outer[outer != NONE][call[call != NONE]]]
    trace.calls = joined([trace.calls, hsa_calls[outer == NONE]])
