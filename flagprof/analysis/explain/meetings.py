"""Who has to wait for whom in each matched collective of a step, and how long its transfer takes after that."""

from __future__ import annotations

import numpy as np

from flagprof.analysis.explain.attendance import Attendance
from flagprof.analysis.explain.step_starts import starts_of
from flagprof.analysis.job.arrays import Indexes
from flagprof.analysis.job.matching import Matching
from flagprof.model.events import FAR_FUTURE_NS, NONE, Integers, Mask


class Meetings:
    """Of some ranks. The others only tell when each transfer began."""

    def __init__(self, matching: Matching, ranks: list[int]) -> None:
        self.table = table = matching.table
        members = Attendance.of(matching)
        collectives = members.collectives
        starts_ns = starts_of(members, len(table.ranks))
        begun_ns = starts_ns[members.row] + members.start_ns
        first_end_ns = collectives.spread(collectives.lowest(starts_ns[members.row] + members.end_ns))
        # A small message or a broadcast may be on its way before its receiver has come.
        is_awaited = members.is_needed | (begun_ns <= first_end_ns)
        last_ns = collectives.spread(collectives.highest(np.where(is_awaited, begun_ns, -FAR_FUTURE_NS)))

        is_chosen = np.isin(table.ranks, ranks)
        self.starts_ns = dict(
            zip(np.array(table.ranks)[is_chosen].tolist(), starts_ns[is_chosen].tolist(), strict=True)
        )
        """When each rank's step starts, on the common clock."""
        kept = np.flatnonzero(is_chosen[members.row])
        self.call: Indexes = members.call[kept]
        """For each member of one collective after another: an index into the table."""
        self.collective: Indexes = collectives.spread(np.arange(len(collectives)))[kept]
        self.is_awaited: Mask = is_awaited[kept]
        """No member ends before all of these have begun."""
        self.complete_ns: Integers = np.full(len(table), NONE)
        """For each call, how long after its own start the last of those that it needs had come. NONE with no match."""
        np.maximum.at(self.complete_ns, self.call, np.maximum(last_ns - begun_ns, 0)[kept])
