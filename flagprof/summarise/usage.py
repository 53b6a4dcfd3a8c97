"""Calls and time for each name in each step."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from flagprof.model.events import Integers
from flagprof.model.step import Copies, Usage
from flagprof.model.timeline import Timeline


def usage_by_step(
    timeline: Timeline, index_of: Callable[[int], int], steps: Integers, name: Integers, time_ns: Integers
) -> list[Usage]:
    """One for each step, and last the one for what belongs to no step.

    `steps`, `name` and `time_ns` have one entry for each event. `index_of` gives the index that stands for a `name`.
    """
    name_count = int(name.max(initial=0)) + 1
    step_and_name = steps * name_count + name  # One number, which sorts much faster than a pair.
    keys, calls = np.unique(step_and_name, return_counts=True)
    totals_ns = np.zeros(len(keys), np.int64)
    np.add.at(totals_ns, np.searchsorted(keys, step_and_name), time_ns)
    usages = [Usage() for _ in range(len(timeline.marks) + 1)]
    for key, count, total_ns in zip(keys.tolist(), calls.tolist(), totals_ns.tolist(), strict=True):
        step, index = divmod(key, name_count)
        usages[step].add(index_of(index), count, total_ns)
    return usages


def copies_by_step(timeline: Timeline) -> list[Copies]:
    """One for each step, and last the one for what belongs to no step."""
    table = timeline.trace.copies
    usages = usage_by_step(timeline, int, timeline.copy_step, table["name"], table["duration_ns"])
    texts = timeline.trace.strings
    return [{texts[name]: (calls, time_ns) for name, calls, time_ns in usage.rows()} for usage in usages]
