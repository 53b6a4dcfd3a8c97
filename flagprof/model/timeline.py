"""A trace with its steps, in which every event belongs to the step that launched it."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np

from flagprof.model.events import NONE, Events, Integers, Mask, Trace, ends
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
    """A trace with its steps.

    For each row of its table, a `*_step` array has an index into `marks`, a `*_call` array the row of the launching
    call, and a `*_launch_ns` array that call's start. Each has NONE where there is none.
    """

    def __init__(self, trace: Trace, marks: list[Mark], linked: Timeline | None = None) -> None:
        """`linked` is a timeline of the same rows, which saves finding their launches again."""
        self.trace = trace
        self.marks = marks
        self.starts = np.array([mark.start_ns for mark in marks], np.int64)
        self.ends = np.array([mark.end_ns for mark in marks], np.int64)
        self.call_step = self.step_at(trace.calls["start_ns"], trace.calls["process"])
        self.operator_step = self.step_at(trace.operators["start_ns"], trace.operators["process"])
        self.kernel_call: Integers = linked.kernel_call if linked else link(trace.kernels, trace.calls)
        self.copy_call: Integers = linked.copy_call if linked else link(trace.copies, trace.calls)
        self.kernel_launch_ns: Integers = linked.kernel_launch_ns if linked else self._launch_times(self.kernel_call)
        self.copy_launch_ns: Integers = linked.copy_launch_ns if linked else self._launch_times(self.copy_call)
        self.kernel_step = self.step_at(self.kernel_launch_ns, trace.kernels["process"])
        self.copy_step = self.step_at(self.copy_launch_ns, trace.copies["process"])

    def may_step(self, processes: Integers) -> Mask:
        """Which of these are the process that marks the steps. With no steps, all may be."""
        if not self.marks:
            return np.ones(len(processes), bool)
        result: Mask = processes == self.marks[0].process
        return result

    def step_at(self, times: Integers, processes: Integers) -> Integers:
        """The step whose range holds each time; where ranges overlap, the one that began last."""
        steps = np.full(len(times), NONE, np.int64)
        if not self.marks:
            return steps
        is_eligible = (times != NONE) & self.may_step(processes)
        if len(self.marks) == 1:
            steps[is_eligible & (times >= self.starts[0]) & (times < self.ends[0])] = 0
            return steps
        # Begin with the last step to start before each time, and go back while an earlier one may still be open.
        candidate = np.searchsorted(self.starts, times, side="right") - 1
        latest_end_so_far = np.maximum.accumulate(self.ends)
        rows = np.flatnonzero(is_eligible)
        while len(rows):
            may_be_inside = (candidate[rows] >= 0) & (times[rows] < latest_end_so_far[candidate[rows]])
            rows = rows[may_be_inside]
            is_inside = times[rows] < self.ends[candidate[rows]]
            steps[rows[is_inside]] = candidate[rows[is_inside]]
            rows = rows[~is_inside]
            candidate[rows] -= 1
        return steps

    def per_step(self, steps: Integers, values: Integers | int = 1) -> Integers:
        """The sum of the values in each step, and last that of the values in none, which NONE indexes."""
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
        tables["syncs"] = self.trace.syncs[link(self.trace.syncs, tables["calls"]) != NONE]
        backwards = self.trace.backwards
        tables["backwards"] = backwards[np.isin(self.step_at(backwards["start_ns"], backwards["process"]), chosen)]
        return Timeline(Trace(replace(self.trace.info, totals=[]), self.trace.strings, **tables), marks)

    def walls(self) -> tuple[Integers, Integers]:
        """Each step's start and end with the GPU's lag counted in."""
        gpu_ends = np.full(len(self.marks) + 1, NONE, np.int64)  # The extra entry takes the work of no step.
        np.maximum.at(gpu_ends, self.kernel_step, ends(self.trace.kernels))
        np.maximum.at(gpu_ends, self.copy_step, ends(self.trace.copies))
        gpu_ends = gpu_ends[:-1]
        before_first_step = max(
            self._end_of_earlier_work(self.trace.kernels, self.kernel_launch_ns),
            self._end_of_earlier_work(self.trace.copies, self.copy_launch_ns),
        )
        earlier_gpu_ends = np.maximum.accumulate(np.append(before_first_step, gpu_ends))[:-1]
        starts = np.maximum(self.starts, earlier_gpu_ends)
        return starts, np.maximum(starts, np.maximum(self.ends, gpu_ends))

    def _end_of_earlier_work(self, work: Events, launch_ns: Integers) -> int:
        """When the last of the work ended that was launched before the first step, or NONE."""
        if not self.marks:
            return NONE
        # Ids rise in launch order, which tells where the launch itself was not recorded.
        links = self.trace.calls["link"][self.call_step != NONE]
        seems_earlier = work["link"] < links.min() if len(links) else work["start_ns"] < self.starts[0]
        is_earlier = np.where(launch_ns == NONE, seems_earlier, launch_ns < self.starts[0])
        is_earlier &= (work["process"] == self.marks[0].process) & (work["link"] != NONE)
        return int(ends(work[is_earlier]).max(initial=NONE))

    def _launch_times(self, call: Integers) -> Integers:
        return np.append(self.trace.calls["start_ns"], NONE)[call]  # NONE indexes the extra entry.
