"""Divide each step's wall time into parts that add up to it."""

from __future__ import annotations

import re

import numpy as np

from flagprof.model.categories import COMMUNICATION, COPIES, IDLE, OTHER, Rules, categorise
from flagprof.model.events import NONE, OPAQUE_GRAPH, Events, Integers, Strings, Trace, ends, joined
from flagprof.model.intervals import IntervalSet, first_claims, self_times
from flagprof.model.summary import Gap
from flagprof.model.timeline import Timeline

_GAPS = 3
_HOST_COLLECTIVE = re.compile(r"^(?:gloo|mpi):")
_OPAQUE = re.compile(re.escape(OPAQUE_GRAPH))


class Breakdown:
    """Overlap is counted once: compute hides communication, both hide copies, and of two kernels the earlier counts."""

    def __init__(self, timeline: Timeline, rules: Rules, on_gpu: bool) -> None:
        self._timeline, self._rules = timeline, rules
        self.starts, self.ends = timeline.walls()
        self._categories = Strings({COMMUNICATION: 0, COPIES: 1})
        trace = timeline.trace
        others = timeline.marks and (trace.kernels["process"] != timeline.marks[0].process).any()
        self._own = trace.only(timeline.marks[0].process) if others else trace
        self._busy: IntervalSet | None = None
        self._communication = self._own.ranges[self._own.named(self._own.ranges, _HOST_COLLECTIVE)]
        sums = self._of_gpu() if on_gpu else self._of_host()
        sums[IDLE] = sums.get(IDLE, 0) + self.ends - self.starts - np.sum([*sums.values()], axis=0, dtype=np.int64)
        self.parts = [{name: int(ns[i]) for name, ns in sums.items() if ns[i]} for i in range(len(timeline.marks))]
        self.collective_ns = IntervalSet.of(self._communication).between(self.starts, self.ends)
        """The time in which a collective was under way, hidden or not."""

    def _sort(self, table: Events) -> Integers:
        trace = self._own
        categories = np.zeros(len(trace.strings), np.int64)
        for index in trace.name_indexes(table):
            categories[index] = self._categories[categorise(trace.strings[index], self._rules)]
        result: Integers = categories[table["name"]]
        return result

    def _of_gpu(self) -> dict[str, Integers]:
        trace = self._own
        copies = np.where(trace.named(trace.copies, _OPAQUE), self._categories["graphs"], self._categories[COPIES])
        work, category = joined([trace.kernels, trace.copies]), np.concatenate([self._sort(trace.kernels), copies])
        timed = work["start_ns"] != NONE
        work, category = work[timed], category[timed]
        communicating = category == self._categories[COMMUNICATION]
        computing = ~communicating & (category != self._categories[COPIES])
        # gloo works on the host. The GPU's wait for it is exposed communication all the same.
        self._communication = joined([self._communication, work[communicating]])
        starts, stops = first_claims(work["start_ns"][computing], ends(work)[computing])
        sums = {
            name: IntervalSet(starts[mine], stops[mine]).between(self.starts, self.ends)
            for name, index in self._categories.items()
            if (mine := category[computing] == index).any()
        }
        self._busy = IntervalSet.of(joined([work, self._communication]))
        exposed = IntervalSet.of(joined([work[computing], self._communication])).between(self.starts, self.ends)
        sums[COMMUNICATION] = exposed - sum(sums.values())
        sums[COPIES] = self._busy.between(self.starts, self.ends) - exposed
        return sums

    def _of_host(self) -> dict[str, Integers]:
        """With no GPU, the parts are the operators of the busiest thread. A wait for gloo is communication."""
        operators = self._own.operators
        if not len(operators):
            return {}
        lanes, counts = np.unique(operators["lane"], return_counts=True)
        operators = operators[operators["lane"] == lanes[counts.argmax()]]
        category, own_ns = self._sort(operators), self_times(operators)
        step = self._timeline.step_at(operators["start_ns"], operators["process"])
        inside = (step != NONE) & (ends(operators) <= np.append(self.ends, 0)[step])
        sums = {
            name: self._timeline.per_step(step[mine], own_ns[mine])[:-1]
            for name, index in self._categories.items()
            if (mine := inside & (category == index)).any()
        }
        if OTHER in sums:  # The thread waits for gloo inside whichever function asked for the result.
            overlap = self_times(
                operators, IntervalSet.of(self._communication).between(operators["start_ns"], ends(operators))
            )
            mine = inside & (category == self._categories[OTHER])
            waited = self._timeline.per_step(step[mine], np.minimum(overlap, own_ns)[mine])[:-1]
            sums[OTHER], sums[COMMUNICATION] = sums[OTHER] - waited, sums.get(COMMUNICATION, 0) + waited
        return sums

    def gaps(self) -> list[list[Gap]]:
        """For each step, the longest times in which the GPU had nothing to do."""
        if self._busy is None:
            return [[] for _ in self._timeline.marks]
        host = _HostActivity(self._own, self._timeline)
        found = []
        for mark, start, end in zip(self._timeline.marks, self.starts, self.ends, strict=True):
            begins, stops = self._busy.holes(start, end)
            longest = np.argsort(begins - stops, kind="stable")[:_GAPS]
            found.append(
                [
                    Gap(
                        int(begins[i] - start),
                        int(stops[i] - begins[i]),
                        host.during(mark.start_ns, begins[i], stops[i]),
                    )
                    for i in longest
                ]
            )
        return found


class _HostActivity:
    def __init__(self, trace: Trace, timeline: Timeline) -> None:
        self._strings = trace.strings
        marked = np.isin(trace.ranges["start_ns"], timeline.starts) & np.isin(ends(trace.ranges), timeline.ends)
        tables = (trace.operators, trace.calls, trace.ranges[~marked])
        starts = np.concatenate([table["start_ns"] for table in tables])
        order = np.argsort(starts, kind="stable")
        self._starts = starts[order]
        self._durations, self._names = (
            np.concatenate([t[key] for t in tables])[order] for key in ("duration_ns", "name")
        )

    def during(self, since: int, start: int, end: int) -> str | None:
        """The shortest host event that covers at least half of a gap."""
        rows = slice(*np.searchsorted(self._starts, [since, end]))
        starts, durations = self._starts[rows], self._durations[rows]
        covering = np.flatnonzero(2 * (np.minimum(starts + durations, end) - np.maximum(starts, start)) >= end - start)
        return self._strings[self._names[rows][covering[durations[covering].argmin()]]] if len(covering) else None
