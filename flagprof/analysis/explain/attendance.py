"""The members of each matched collective of a step, with their times, as arrays."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from flagprof.analysis.job.arrays import Indexes, Runs
from flagprof.analysis.job.matching import Matching
from flagprof.model.events import Integers, Mask


@dataclass
class Attendance:
    """Each array has a value for each member of one collective after another."""

    collectives: Runs
    """Those with two members or more."""
    call: Indexes
    """An index into the step's table of calls."""
    row: Indexes
    """An index into that table's ranks."""
    start_ns: Integers
    """From the start of its own rank's step, as `end_ns` is."""
    end_ns: Integers
    needs_the_others: Mask
    is_needed: Mask
    """Whether the others cannot end without it: a sender, or any member of an all-reduce and its like."""
    ends_when_awaited: Mask

    @classmethod
    def of(cls, matching: Matching) -> Attendance:
        table = matching.table
        matches = matching.sides.matches
        has_partner = matches.lengths > 1
        collectives = Runs(np.append(0, np.cumsum(matches.lengths[has_partner])))
        is_kept = matches.spread(has_partner)
        call = matching.sides.call[is_kept]
        entry = matching.sides.entry[is_kept]
        needs = table.catalogue.needs_the_others[entry]
        is_message = table.catalogue.column(lambda message: message.operation.is_point_to_point, bool)[entry]
        return cls(
            collectives=collectives,
            call=call,
            row=table.row[call],
            start_ns=table.offset_ns[call],
            end_ns=table.offset_ns[call] + table.duration_ns[call],
            needs_the_others=needs,
            is_needed=np.where(is_message, ~needs, collectives.spread(needs[collectives.starts])),
            ends_when_awaited=table.catalogue.ends_when_awaited[entry],
        )
