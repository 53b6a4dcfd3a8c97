"""`trace_view.json`: the host's operators, CANN's calls and the device's tasks in one Chrome timeline."""

from __future__ import annotations

import itertools
import re
from pathlib import Path

import numpy as np

from flagprof.model.collectives import COLLECTIVE_PREFIX, SERIES_PREFIX
from flagprof.model.events import NONE, PLACED_BY_TIME, Events, Info, Integers, Mask, Trace, distinct, events, joined
from flagprof.model.links import add_stand_ins, give_links
from flagprof.model.runtimes import CANN_LAUNCH
from flagprof.traces.io.json_events import EventStream
from flagprof.traces.io.stream import Stream
from flagprof.traces.problems import no_data
from flagprof.traces.readers.ascend import collectives, decoding, host, launches, tasks
from flagprof.traces.readers.ascend.decoding import Decoder
from flagprof.traces.readers.ascend.description import described
from flagprof.traces.readers.ascend.lanes import Spans, sort_spans
from flagprof.traces.readers.kineto import reader as kineto
from flagprof.traces.readers.kineto.categories import table_of

_TABLES = (
    *(decoding.OPERATORS, decoding.ENQUEUES, decoding.DEQUEUES, decoding.RANGES, decoding.SPANS),
    *(decoding.LAUNCH_STARTS, decoding.LAUNCH_ENDS, decoding.OPERATOR_STARTS, decoding.OPERATOR_ENDS),
)
_OWN_LABEL = re.compile(f"^(?:{COLLECTIVE_PREFIX}|{SERIES_PREFIX})")
_COPY_CALL = "aclrtMemcpyAsync"

_Tables = dict[str, Events]


def read(path: Path) -> Trace:
    info = described(path)
    decoder = Decoder()
    batches = list(EventStream(Stream(path), info, decoder.decode, decoder.convert).batches())
    if any(table_of(category) for category in decoder.other_categories) and not decoder.facts:
        return kineto.read(path)  # Its beginning could have been either's.
    tables = {name: joined(batch.pop(name) for batch in batches if name in batch) for name in _TABLES}
    info.gpu_traced |= bool(len(tables[decoding.ENQUEUES]) or len(tables[decoding.SPANS]))
    _check_processes(info, tables, decoder)
    spans = sort_spans(tables.pop(decoding.SPANS), decoder, info)

    trace = Trace(info, list(decoder.strings), ranges=joined([tables[decoding.RANGES], spans.ranges]))
    trace.ranges["link"] = trace.ranges["detail"] = NONE
    tables[decoding.OPERATORS]["process"] = 0
    host.add_operators(trace, tables[decoding.OPERATORS])
    _add_work(trace, spans, tables, decoder)
    for table in trace.tables.values():
        table["process"] = 0
        table["duration_ns"] = np.maximum(table["duration_ns"], 0)
    if trace.is_empty:
        raise no_data(path, info, "it has no task, call, operator or range", "Record it again")
    return trace


def _check_processes(info: Info, tables: _Tables, decoder: Decoder) -> None:
    of_python = set(distinct(tables[decoding.OPERATORS]["process"]).tolist())
    if len(of_python) > 1:
        info.is_mixed = True
        info.doubts.append(f"{len(of_python)} processes are merged in it, and are added up; give each rank's own file")
    if unread := sorted(category[:40] for category, own in decoder.other_categories.items() if own - of_python):
        shown = ", ".join(unread[:5])
        info.unread.append(f"it has events that flagprof does not read (category: {shown}), which may be the device's")


def _add_work(trace: Trace, spans: Spans, tables: _Tables, decoder: Decoder) -> None:
    """Add the kernels and the copies, each with its launch."""
    work = joined([spans.compute, spans.collectives, spans.copies])
    of_kernels = slice(len(spans.compute) + len(spans.collectives))
    of_collectives = slice(len(spans.compute), of_kernels.stop)
    labels = collectives.labels_of(spans.collectives, decoder, trace.info.groups)
    has_own_labels = trace.named(trace.ranges, _OWN_LABEL).any()
    is_of_a_graph = np.array([facts.is_of_a_graph for facts in decoder.facts], bool)[work["detail"]]

    calls, call_of_work = _launches(trace.info, work, is_of_a_graph, spans, tables, trace.strings)
    strings = decoder.strings
    calls["name"] = strings[CANN_LAUNCH]
    only_of_copies = np.setdiff1d(call_of_work[of_kernels.stop :], np.append(call_of_work[of_kernels], NONE))
    calls["name"][only_of_copies] = strings[_COPY_CALL]
    work["name"][of_collectives] = [
        strings[tasks.collective_named(trace.strings[name])[0]] for name in spans.collectives["name"].tolist()
    ]
    work["lane"][of_collectives] += tasks.FIRST_COLLECTIVE_LANE
    is_launched = _link(work, calls, call_of_work, is_of_a_graph)
    if (work["link"][of_collectives] != NONE).all() and not has_own_labels:  # Else their order is not known.
        around = calls[call_of_work[of_collectives][is_launched[of_collectives]]]
        around["name"] = [strings[label] for label in itertools.compress(labels, is_launched[of_collectives])]
        around["duration_ns"] = np.maximum(around["duration_ns"], 1)
        around["link"] = NONE
        trace.ranges = joined([trace.ranges, around])

    is_untimed = (work["start_ns"] <= 0) | (work["duration_ns"] < 0)
    work["start_ns"][is_untimed] = NONE
    work["duration_ns"][is_untimed] = 0
    work["process"] = 0
    work["detail"] = NONE
    is_unplaced = (work["link"] == NONE) & ~is_untimed
    trace.kernels, trace.copies = work[of_kernels], work[of_kernels.stop :]
    trace.calls = joined([calls[calls["start_ns"] != NONE], host.runtime_calls(spans.calls, strings)])
    trace.strings = list(strings)
    give_links(trace)
    add_stand_ins(trace, PLACED_BY_TIME, work[is_unplaced], work["start_ns"][is_unplaced])


def _launches(
    info: Info, work: Events, is_of_a_graph: Mask, spans: Spans, tables: _Tables, names: list[str]
) -> tuple[Events, Integers]:
    """All launches of work, also of work that is missing, and for each row of `work` the row of its own, or NONE."""
    of_cann = launches.Launches(spans.calls, tables, names)
    number = of_cann.of(work)
    of_all_tasks = np.append(number, of_cann.of(spans.passed_over))
    if hollow := of_cann.count_hollow(*np.split(of_all_tasks, [len(work) - len(spans.copies)])):
        info.doubts.append(f"{hollow} launch(es) have waits and transfers but no collective, which may have been lost")
    idle, is_loss_certain = of_cann.without_task(of_all_tasks)
    # An arrow's start alone may be that of a call which needs no task.
    info.partial_by_design = len(idle) > 0 and not is_loss_certain
    number[is_of_a_graph] = NONE  # What such a task names is its launch as the graph was captured.
    numbers = np.union1d(number[number != NONE], idle)
    call_of_work = np.where(number == NONE, NONE, np.searchsorted(numbers, number))

    others = np.flatnonzero((number == NONE) & ~is_of_a_graph)
    of_operators = launches.operator_starts(work[others], tables)
    has_operator = of_operators["start_ns"] != NONE
    call_of_work[others[has_operator]] = len(numbers) + np.arange(has_operator.sum())
    if has_operator.any():
        info.blind_spots.append("some kernels name their operator and no launch, so a lost one would not show")
    found = joined([of_cann.as_queued(numbers), of_operators[has_operator]])
    return events(len(found), **{column: found[column] for column in ("start_ns", "duration_ns", "lane")}), call_of_work


def _link(work: Events, calls: Events, call_of_work: Integers, is_of_a_graph: Mask) -> Mask:
    """Number the launches in their order, and give the work those numbers. Returns which rows have a launch."""
    calls["link"][np.argsort(calls["start_ns"], kind="stable")] = launches.BEFORE_THE_WINDOW + 1 + np.arange(len(calls))
    calls["link"][calls["start_ns"] == NONE] = launches.BEFORE_THE_WINDOW
    work["link"] = np.append(calls["link"], NONE)[call_of_work]
    is_launched: Mask = work["link"] > launches.BEFORE_THE_WINDOW
    work["link"][launches.ran_before_all(work, is_launched) & ~is_of_a_graph] = launches.BEFORE_THE_WINDOW
    return is_launched
