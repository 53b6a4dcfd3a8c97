"""Put the ranges that a trainer timed itself into a trace that has none of flagprof's."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from flagprof.model.events import Strings, Trace, events, joined
from flagprof.store import ranges as ranges_format
from flagprof.summarise.marks import find_marks


def add_host_ranges(trace: Trace, path: Path) -> None:
    """They go to the process with the most kernels, as the steps' recorded times do."""
    if not path.exists() or not len(trace.kernels) or find_marks(trace):
        return
    try:
        ranges, damaged_lines = ranges_format.read(path)
    except OSError:
        ranges, damaged_lines = [], 1
    if damaged_lines:
        trace.info.warnings.append(f"{path.name} is damaged, so collectives and phases may be missing.")
    strings = Strings()
    rows = events(
        len(ranges),
        start_ns=[each.start_ns for each in ranges],
        duration_ns=[max(each.end_ns - each.start_ns, 0) for each in ranges],
        name=[len(trace.strings) + strings[each.name] for each in ranges],
        lane=[each.thread for each in ranges],
    )
    processes, counts = np.unique(trace.kernels["process"], return_counts=True)
    rows["process"] = processes[counts.argmax()]
    trace.strings += strings
    trace.ranges = joined([trace.ranges, rows])
