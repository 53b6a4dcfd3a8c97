"""Divide each step's wall time into parts that add up to it."""

from __future__ import annotations

import re

import numpy as np

from flagprof.model.categories import COMMUNICATION, COPIES, IDLE, OPAQUE_GRAPHS, OTHER, Rules
from flagprof.model.collectives import HOST_WORK, WAIT
from flagprof.model.events import NONE, Events, Integers, Strings, Trace, ends
from flagprof.model.intervals import IntervalSet, self_times, unclaimed_from
from flagprof.model.kernel_kinds import KernelKinds
from flagprof.model.summary import Unit
from flagprof.model.timeline import Timeline

_HOST_MESSAGE = re.compile(HOST_WORK.pattern + "(?:send|recv)")

_Times = dict[str, Integers]
"""For each part, its time in each step."""


class Breakdown:
    """Overlap is counted once: compute hides communication, both hide copies, and of two kernels the earlier counts."""

    def __init__(self, timeline: Timeline, kinds: KernelKinds, rules: Rules, unit: Unit) -> None:
        self.trace = _of_stepping_process(timeline)
        self.starts, self.ends = timeline.walls()
        self.gpu_busy: IntervalSet | None = None
        """When the GPU worked, or waited for a collective on the host. None where there is no GPU."""
        self.computing: dict[str, IntervalSet] = {}
        """When the GPU computed, by category. No two overlap."""
        self.communicating = IntervalSet.of(_on_host(self.trace))
        """When a collective was under way, hidden or not."""
        self._timeline = timeline
        self._kinds = kinds
        self._rules = rules
        self._categories = Strings({COMMUNICATION: 0, COPIES: 1})

        times = self._gpu_times() if unit is Unit.KERNELS else self._host_times()
        accounted_ns = np.sum(list(times.values()), axis=0, dtype=np.int64)
        times[IDLE] = times.get(IDLE, 0) + (self.ends - self.starts) - accounted_ns
        self.parts = [_parts_of_step(times, index) for index in range(len(timeline.marks))]
        self.collective_ns = self._in_each_step(self.communicating)

    def _in_each_step(self, intervals: IntervalSet) -> Integers:
        return intervals.between(self.starts, self.ends)

    def _category_of(self, kinds: Integers) -> Integers:
        """For each kernel's kind or operator's name, an index into `_categories`."""
        by_kind = np.zeros(len(self._kinds.names), np.int64)
        for kind in np.flatnonzero(np.bincount(kinds)).tolist():
            by_kind[kind] = self._categories[self._kinds.category(kind, self._rules)]
        result: Integers = by_kind[kinds]
        return result

    def _gpu_times(self) -> _Times:
        starts, stops, category = self._timed_work()
        is_collective = category == self._categories[COMMUNICATION]
        is_compute = ~is_collective & (category != self._categories[COPIES])
        # gloo works on the host. The GPU's wait for it is exposed communication all the same.
        on_host = self.communicating
        self.communicating = IntervalSet(starts[is_collective], stops[is_collective]).union(on_host)
        self.gpu_busy = IntervalSet(starts, stops).union(on_host)
        is_either = is_compute | is_collective
        either = self.gpu_busy if is_either.all() else IntervalSet(starts[is_either], stops[is_either]).union(on_host)
        compute_or_collective_ns = self._in_each_step(either)

        category = category[is_compute]
        starts, stops = starts[is_compute], stops[is_compute]
        starts = unclaimed_from(starts, stops)
        for name, index in self._categories.items():
            own = category == index
            if own.any():
                self.computing[name] = IntervalSet(starts[own], stops[own])
        times = {name: self._in_each_step(intervals) for name, intervals in self.computing.items()}
        times[COMMUNICATION] = compute_or_collective_ns - sum(times.values())
        times[COPIES] = self._in_each_step(self.gpu_busy) - compute_or_collective_ns
        return times

    def _timed_work(self) -> tuple[Integers, Integers, Integers]:
        """The start, the stop and the category of each kernel and copy that has a time, in the order of the starts."""
        trace = self.trace
        starts = np.concatenate([trace.kernels["start_ns"], trace.copies["start_ns"]])
        order = np.argsort(starts, kind="stable")
        order = order[(starts != NONE)[order]]
        starts = starts[order]
        stops = starts + np.concatenate([trace.kernels["duration_ns"], trace.copies["duration_ns"]])[order]
        kinds = self._kinds.of_kernels[self._timeline.may_step(self._timeline.trace.kernels["process"])]
        of_copies = np.where(trace.opaque_replays(), self._categories[OPAQUE_GRAPHS], self._categories[COPIES])
        return starts, stops, np.concatenate([self._category_of(kinds), of_copies])[order]

    def _host_times(self) -> _Times:
        """With no GPU, the parts are the operators of the busiest thread. A wait for gloo is communication."""
        operators = of_busiest_thread(self.trace.operators)
        if not len(operators):
            return {}
        category = self._category_of(operators["name"])
        self_ns = self_times(operators)
        step = self._timeline.step_at(operators["start_ns"], operators["process"])
        end_of_its_step = np.append(self.ends, 0)[step]
        is_inside = (step != NONE) & (ends(operators) <= end_of_its_step)

        times = {}
        for name, index in self._categories.items():
            own = is_inside & (category == index)
            if own.any():
                times[name] = self._timeline.per_step(step[own], self_ns[own])[:-1]
        if OTHER in times:  # The thread waits for gloo inside whichever function asked for the result.
            overlap_ns = self.communicating.between(operators["start_ns"], ends(operators))
            waiting_ns = np.minimum(self_times(operators, overlap_ns), self_ns)
            own = is_inside & (category == self._categories[OTHER])
            waited_ns = self._timeline.per_step(step[own], waiting_ns[own])[:-1]
            times[OTHER] = times[OTHER] - waited_ns
            times[COMMUNICATION] = times.get(COMMUNICATION, 0) + waited_ns
        working = IntervalSet.of(operators[is_inside])
        working_or_waiting_ns = self._in_each_step(working.union(self.communicating))
        waited_outside_ns = working_or_waiting_ns - self._in_each_step(working)
        times[COMMUNICATION] = times.get(COMMUNICATION, 0) + waited_outside_ns
        return times


def of_busiest_thread(operators: Events) -> Events:
    if not len(operators):
        return operators
    threads, counts = np.unique(operators["lane"], return_counts=True)
    result: Events = operators[operators["lane"] == threads[counts.argmax()]]
    return result


def _on_host(trace: Trace) -> Events:
    """gloo's range of a send or a receive lasts until the caller asks for it. So a marked wait stands in its place."""
    is_collective = trace.named(trace.ranges, HOST_WORK)
    is_wait = trace.named(trace.ranges, WAIT)
    if is_wait.any():
        is_collective &= ~trace.named(trace.ranges, _HOST_MESSAGE)
    result: Events = trace.ranges[is_collective | is_wait]
    return result


def _of_stepping_process(timeline: Timeline) -> Trace:
    """The trace, without the work of processes other than the one that marks the steps."""
    trace = timeline.trace
    if not timeline.may_step(trace.kernels["process"]).all():
        return trace.only(timeline.marks[0].process)
    return trace


def _parts_of_step(times: _Times, index: int) -> dict[str, int]:
    return {part: int(by_step[index]) for part, by_step in times.items() if by_step[index]}
