"""hipprof's database gives its HIP calls ids and no names. The summary beside it can supply the names."""

from __future__ import annotations

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from flagprof.errors import FlagprofError
from flagprof.model.events import NONE, Info, Trace
from flagprof.model.links import link
from flagprof.traces.io.compression import existing_form, plain_name
from flagprof.traces.readers.hipprof import HIPPROF
from flagprof.traces.readers.summary_csv import read_totals

UNNAMED = "HIP call "
"""Until a call is named, its name is this and its id."""
_USED_BY_CHECKS = re.compile("Launch|Capture")
"""The checks for loss depend on these names, so they must not be guessed."""


def summary_beside(database: Path) -> Path:
    summary = database.with_name(plain_name(database.name).removesuffix(".db") + ".hiptrace.csv")
    return existing_form(summary) or summary


def name_calls(trace: Trace, summary: Path) -> bool:
    """Name all of the calls or none, and return whether they have names.

    The database has only ids, which change between releases. The summary beside it has only names. Both give the
    number of calls and their total time to the nanosecond, and that identifies an id.
    """
    unnamed = [index for index in trace.name_indexes(trace.calls) if trace.strings[index].startswith(UNNAMED)]
    if not unnamed:
        return True
    candidates: defaultdict[tuple[int, int], list[str]] = defaultdict(list)
    try:
        for total in read_totals(summary, Info(HIPPROF)):
            candidates[total.calls, total.time_ns].append(total.name)
    except (OSError, FlagprofError):
        return False
    names = {}
    for index in unnamed:
        durations = trace.calls["duration_ns"][trace.calls["name"] == index]
        matching = candidates[len(durations), int(durations.sum())]
        if not matching or (len(matching) > 1 and any(map(_USED_BY_CHECKS.search, matching))):
            return False
        names[index] = " or ".join(matching)
    for index, name in names.items():
        trace.strings[index] = name
    return True


def check_unnamed_launches(trace: Trace) -> None:
    """A function whose calls mostly have a kernel is taken for a launch.

    Its calls without one are a doubt and no proof of loss, since they may have been recorded into a graph.
    """
    trace.info.blind_spots.append(
        "the database gives its HIP calls no names, and no matching .hiptrace.csv lies beside it to supply them"
    )
    has_kernel = link(trace.calls, trace.kernels) != NONE
    is_idle = ~has_kernel & (link(trace.calls, trace.copies) == NONE)
    launches_by_name = np.bincount(trace.calls["name"][has_kernel], minlength=len(trace.strings))
    idle_by_name = np.bincount(trace.calls["name"][is_idle], minlength=len(trace.strings))
    if missing := int(idle_by_name[launches_by_name >= idle_by_name].sum()):
        trace.info.doubts.append(f"{missing} call(s) of a function that otherwise launches kernels have no kernel")
