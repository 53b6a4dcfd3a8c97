"""A trace that marks no steps, taken as one step."""

from __future__ import annotations

import numpy as np

from flagprof.model.events import NONE, Integers, Mask, ends, where
from flagprof.model.timeline import Mark, Timeline


class WholeTimeline(Timeline):
    """Its one step runs from the first event to the last, and holds the work of every process."""

    @classmethod
    def of(cls, timeline: Timeline) -> WholeTimeline | None:
        """None where no event has a time."""
        timed = [where(table, table["start_ns"] != NONE) for table in timeline.trace.tables.values()]
        timed = [table for table in timed if len(table)]
        if not timed:
            return None
        start_ns = min(int(table["start_ns"].min()) for table in timed)
        end_ns = max(int(ends(table).max()) for table in timed)
        processes, counts = np.unique(timed[0]["process"], return_counts=True)
        return cls(timeline.trace, [Mark(0, start_ns, end_ns, int(processes[counts.argmax()]))], timeline)

    def may_step(self, processes: Integers) -> Mask:
        return np.ones(len(processes), bool)

    def walls(self) -> tuple[Integers, Integers]:
        return self.starts, self.ends
