"""One rank's single kernels in one step, by stream. With no GPU they are its operators, by depth."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from flagprof.analysis.lanes.scene import Detail, Event, Row, Span
from flagprof.model.breakdown import of_busiest_thread
from flagprof.model.categories import COPIES, OPAQUE_GRAPHS, Rules
from flagprof.model.events import NONE, Events, Integers, ends, joined
from flagprof.model.intervals import parents
from flagprof.model.kernel_kinds import KernelKinds
from flagprof.model.summary import Unit
from flagprof.model.timeline import Timeline

_MOST_ROWS = 8


class Details:
    """One capture of one rank."""

    def __init__(self, timeline: Timeline, kinds: KernelKinds, unit: Unit, rules: Rules) -> None:
        self._timeline = timeline
        self._kinds = kinds
        self._unit = unit
        self._rules = rules

    def of_step(self, mark: int, origin_ns: int, most_events: int) -> Detail:
        """Beyond `most_events`, the shortest are left out. Times count from `origin_ns`."""
        title: Callable[[int], str]
        if self._unit is Unit.KERNELS:
            table, categories = self._on_gpu(mark)
            row = table["lane"]
            title = "stream {}".format
        else:
            table = of_busiest_thread(self._timeline.trace.operators[self._timeline.operator_step == mark])
            categories = self._categories(table["name"])
            row = _depths(table) + 1
            title = "depth {}".format

        rows, position = np.unique(row, return_inverse=True)
        busiest = np.sort(rows[np.argsort(-np.bincount(position, table["duration_ns"]), kind="stable")[:_MOST_ROWS]])
        kept = np.flatnonzero(np.isin(row, busiest))
        kept = kept[np.argsort(-table["duration_ns"][kept], kind="stable")[:most_events]]
        kept = kept[np.argsort(table["start_ns"][kept], kind="stable")]
        strings = self._timeline.trace.strings
        starts_ns = (table["start_ns"] - origin_ns).tolist()
        ends_ns = (ends(table) - origin_ns).tolist()
        names = table["name"].tolist()

        def event(index: int) -> Event:
            return Event(Span(starts_ns[index], ends_ns[index]), strings[names[index]], categories[index])

        found = [Row(title(each), [event(index) for index in kept[row[kept] == each]]) for each in busiest.tolist()]
        return Detail(found, left_out=len(table) - len(kept))

    def _on_gpu(self, mark: int) -> tuple[Events, list[str]]:
        """The step's timed kernels and copies, and the category of each."""
        timeline = self._timeline
        trace = timeline.trace
        kernels = _belongs(trace.kernels, timeline.kernel_step, mark, timeline)
        copies = _belongs(trace.copies, timeline.copy_step, mark, timeline)
        of_copies = [OPAQUE_GRAPHS if is_graph else COPIES for is_graph in trace.opaque_replays()[copies]]
        categories = self._categories(self._kinds.of_kernels[kernels]) + of_copies
        return joined([trace.kernels[kernels], trace.copies[copies]]), categories

    def _categories(self, kinds: Integers) -> list[str]:
        of_kind = {kind: self._kinds.category(kind, self._rules) for kind in np.unique(kinds).tolist()}
        return [of_kind[kind] for kind in kinds.tolist()]


def _belongs(work: Events, steps: Integers, mark: int, timeline: Timeline) -> Integers:
    """The timed rows that the step launched, and those of no step that ran in its range."""
    during = timeline.step_at(work["start_ns"], work["process"])
    return np.flatnonzero((work["start_ns"] != NONE) & (np.where(steps == NONE, during, steps) == mark))


def _depths(operators: Events) -> Integers:
    parent = parents(operators)
    depths = np.zeros(len(operators), np.int64)
    above = parent.copy()
    while (has_more := above != NONE).any():
        depths += has_more
        above[has_more] = parent[above[has_more]]
    return depths
