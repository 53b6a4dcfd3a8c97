"""Several recordings of one rank as one trace."""

from __future__ import annotations

import dataclasses

import numpy as np

from flagprof.model.events import NONE, TABLES, Events, Strings, Trace, joined

_NOTES = ("losses", "doubts", "repairs", "warnings", "blind_spots", "unread")


def merge(traces: list[Trace]) -> Trace:
    if len(traces) == 1:
        return traces[0]
    strings = Strings()
    parts: dict[str, list[Events]] = {name: [] for name in TABLES}
    first_link = 0
    for trace in sorted(traces, key=_start_ns):
        renamed = np.array([*(strings[text] for text in trace.strings), NONE], np.int32)  # NONE indexes the last.
        links = np.concatenate([getattr(trace, name)["link"] for name in TABLES])
        links = np.unique(links[links != NONE])
        for name in TABLES:
            table = getattr(trace, name).copy()
            table["name"], table["detail"] = renamed[table["name"]], renamed[table["detail"]]
            # Each window of one process counts its ids from 1 again. The new ones keep their order.
            linked = table["link"] != NONE
            table["link"][linked] = first_link + np.searchsorted(links, table["link"][linked])
            parts[name].append(table)
        first_link += len(links)

    # What a helper process with no GPU work cannot show says nothing about the trainer's kernels.
    main = [trace.info for trace in traces if trace.has_gpu_work or trace.info.losses] or [t.info for t in traces]
    info = dataclasses.replace(
        main[0],
        rank=next((each.rank for each in main if each.rank is not None), None),
        device=next((each.device for each in main if each.device), None),
        gpu_traced=any(each.gpu_traced for each in main),
        counter_mode=any(each.counter_mode for each in main),
        partial_by_design=any(each.partial_by_design for each in main),
        is_mixed=any(each.is_mixed for each in main),
        totals=[total for each in main for total in each.totals],
        read_by={name: version for trace in traces for name, version in trace.info.read_by.items()},
        process_ranks={process: rank for each in main for process, rank in each.process_ranks.items()},
    )
    for name in _NOTES:
        setattr(info, name, list(dict.fromkeys(note for each in main for note in getattr(each, name))))
    return Trace(info, list(strings), **{name: joined(tables) for name, tables in parts.items()})


def _start_ns(trace: Trace) -> int:
    return int(trace.calls["start_ns"].min(initial=2**62))
