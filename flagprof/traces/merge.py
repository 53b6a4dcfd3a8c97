"""Several recordings of one rank as one trace."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable

import numpy as np

from flagprof.model.events import NONE, TABLES, Events, Info, Integers, Strings, Trace, distinct, joined
from flagprof.traces.rows import MAX_NS


def merge(traces: list[Trace]) -> Trace:
    if len(traces) == 1:
        return traces[0]
    strings = Strings()
    parts: dict[str, list[Events]] = {name: [] for name in TABLES}
    syncs = []
    first_link = 0
    for trace in sorted(traces, key=_start_ns):
        # NONE is -1, so as an index it picks the last entry, and stays NONE.
        new_indexes = np.array([*(strings[text] for text in trace.strings), NONE], np.int32)
        with_links = [*trace.tables.values(), trace.syncs]
        links = np.concatenate([trace.syncs["event_link"], *(table["link"] for table in with_links)])
        links = distinct(links[links != NONE])
        for name, original in trace.tables.items():
            table = original.copy()
            table["name"] = new_indexes[table["name"]]
            table["detail"] = new_indexes[table["detail"]]
            _renumber(table["link"], links, first_link)
            parts[name].append(table)
        own_syncs = trace.syncs.copy()
        _renumber(own_syncs["link"], links, first_link)
        _renumber(own_syncs["event_link"], links, first_link)
        syncs.append(own_syncs)
        first_link += len(links)
    tables = {name: joined(own_parts) for name, own_parts in parts.items()}
    backwards = np.concatenate([trace.backwards for trace in traces])
    return Trace(_merged_info(traces), list(strings), **tables, syncs=np.concatenate(syncs), backwards=backwards)


def _renumber(column: Integers, links: Integers, first_link: int) -> None:
    """Each window of one process counts its ids from 1 again. The new ones keep their order."""
    is_linked = column != NONE
    column[is_linked] = first_link + np.searchsorted(links, column[is_linked])


def _start_ns(trace: Trace) -> int:
    return int(trace.calls["start_ns"].min(initial=MAX_NS))


def _merged_info(traces: list[Trace]) -> Info:
    # What a helper process with no GPU work cannot show says nothing about the trainer's kernels.
    infos = [trace.info for trace in traces if trace.has_gpu_work or trace.info.losses]
    if not infos:
        infos = [trace.info for trace in traces]
    return dataclasses.replace(
        infos[0],
        rank=next((info.rank for info in infos if info.rank is not None), None),
        device=next((info.device for info in infos if info.device), None),
        gpu_traced=any(info.gpu_traced for info in infos),
        counter_mode=any(info.counter_mode for info in infos),
        partial_by_design=any(info.partial_by_design for info in infos),
        is_mixed=any(info.is_mixed for info in infos),
        totals=[total for info in infos for total in info.totals],
        read_by={name: version for trace in traces for name, version in trace.info.read_by.items()},
        process_ranks={process: rank for info in infos for process, rank in info.process_ranks.items()},
        losses=_distinct(info.losses for info in infos),
        doubts=_distinct(info.doubts for info in infos),
        repairs=_distinct(info.repairs for info in infos),
        warnings=_distinct(info.warnings for info in infos),
        blind_spots=_distinct(info.blind_spots for info in infos),
        unread=_distinct(info.unread for info in infos),
    )


def _distinct(lists_of_notes: Iterable[list[str]]) -> list[str]:
    return list(dict.fromkeys(itertools.chain.from_iterable(lists_of_notes)))
