"""A trace with its steps, in which every event belongs to the step that launched it."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np

from flagprof.model.events import NONE, Events, Integers, Trace, ends
from flagprof.model.links import link


@dataclass(frozen=True)
class Mark:
    """A step's range on the host."""

    step: int
    start_ns: int
    end_ns: int
    process: int = 0
    kind: str = field(default="", compare=False)
    """The range's name, with N for its numbers."""


class Timeline:
    """A trace with its steps. Each `*_step` array gives a row's index into `marks`, or NONE."""

    def __init__(self, trace: Trace, marks: list[Mark]) -> None:
        self.trace, self.marks = trace, marks
        self.starts = np.array([mark.start_ns for mark in marks], np.int64)
        self.ends = np.array([mark.end_ns for mark in marks], np.int64)
        self.call_step = self.step_at(trace.calls["start_ns"], trace.calls["process"])
        self.operator_step = self.step_at(trace.operators["start_ns"], trace.operators["process"])
        self.kernel_call = link(trace.kernels, trace.calls)
        self.copy_call = link(trace.copies, trace.calls)
        self.kernel_launch_ns = self._launch_times(trace.kernels, self.kernel_call)
        self.copy_launch_ns = self._launch_times(trace.copies, self.copy_call)
        self.kernel_step = self.step_at(self.kernel_launch_ns, trace.kernels["process"])
        self.copy_step = self.step_at(self.copy_launch_ns, trace.copies["process"])

    def step_at(self, times: Integers, processes: Integers) -> Integers:
        """The step whose range holds each time; where ranges overlap, the one that began last."""
        steps = np.full(len(times), NONE, np.int64)
        if not self.marks:
            return steps
        index = np.searchsorted(self.starts, times, side="right") - 1
        latest_end = np.maximum.accumulate(self.ends)
        rows = np.flatnonzero((index >= 0) & (times != NONE) & (processes == self.marks[0].process))
        while len(rows := rows[(index[rows] >= 0) & (times[rows] < latest_end[index[rows]])]):
            inside = times[rows] < self.ends[index[rows]]
            steps[rows[inside]] = index[rows[inside]]
            rows = rows[~inside]
            index[rows] -= 1
        return steps

    def per_step(self, steps: Integers, values: Integers | int = 1) -> Integers:
        """Exact sums for each step, and last for what belongs to none."""
        sums = np.zeros(len(self.marks) + 1, np.int64)
        np.add.at(sums, steps, values)
        return sums

    def row_steps(self) -> dict[str, Integers]:
        """For each table, each row's index into the marks, or NONE."""
        ranges = self.trace.ranges
        return {
            "kernels": self.kernel_step,
            "copies": self.copy_step,
            "calls": self.call_step,
            "ranges": self.step_at(ranges["start_ns"], ranges["process"]),
            "operators": self.operator_step,
        }

    def only_steps(self, steps: Collection[int]) -> Timeline:
        """What the steps with these numbers launched, however late it ran, and the ranges that were open in them."""
        chosen = [index for index, mark in enumerate(self.marks) if mark.step in steps]
        marks = [self.marks[index] for index in chosen]
        keep = {name: np.isin(indexes, chosen) for name, indexes in self.row_steps().items()}
        ranges = self.trace.ranges
        range_ends = ends(ranges)
        for mark in marks:
            during = (ranges["start_ns"] < mark.end_ns) & (range_ends > mark.start_ns)
            keep["ranges"] |= during & (ranges["process"] == mark.process)
        tables = {name: table[keep[name]] for name, table in self.trace.tables.items()}
        return Timeline(Trace(replace(self.trace.info, totals=[]), self.trace.strings, **tables), marks)

    def walls(self) -> tuple[Integers, Integers]:
        """Each step's start and end with the GPU's lag counted in."""
        last_end = np.full(len(self.marks) + 1, NONE, np.int64)
        carried = NONE
        trace = self.trace
        for table, steps, launched in (
            (trace.kernels, self.kernel_step, self.kernel_launch_ns),
            (trace.copies, self.copy_step, self.copy_launch_ns),
        ):
            np.maximum.at(last_end, steps, ends(table))
            if self.marks:  # What was launched before the first step is the work of the step before it.
                first_link = trace.calls["link"][self.call_step != NONE].min(initial=2**62)
                earlier = np.where(launched == NONE, table["link"] < first_link, launched < self.starts[0])
                earlier &= (table["process"] == self.marks[0].process) & (table["link"] != NONE)
                carried = max(carried, ends(table[earlier]).max(initial=NONE))
        before = np.maximum.accumulate(np.concatenate([[carried], last_end[:-1]]))
        start = np.maximum(self.starts, before[:-1])
        return start, np.maximum(start, np.maximum(self.ends, last_end[:-1]))

    def _launch_times(self, table: Events, call: Integers) -> Integers:
        times = np.full(len(table), NONE, np.int64)
        times[call != NONE] = self.trace.calls["start_ns"][call[call != NONE]]
        return times
