"""Divide the time of each call among its messages."""

from __future__ import annotations

import numpy as np

from flagprof.analysis.job.arrays import Indexes, ratio
from flagprof.analysis.job.calls import CallTable
from flagprof.model.events import NONE


class Shares:
    """The figures of each message of a step.

    The messages of a batch move at the same time. They share its transfer, and one of them has its waiting.
    """

    def __init__(self, table: CallTable) -> None:
        self.table = table
        self.call = call = table.call_of_messages()
        batches = table.batches()
        wait_ns = table.wait_ns()
        transfer_ns = table.own_transfer_ns()
        self.wait_ns = np.zeros(len(call), np.int64)
        self.wait_ns[_waiting_messages(table)] = wait_ns
        self.time_ns = self.wait_ns + (transfer_ns / batches.lengths)[call]
        whole_ns = (wait_ns + transfer_ns)[call]
        self.exposed_ns = ratio(np.minimum(table.exposed_ns[call], whole_ns) * self.time_ns, whole_ns)
        self.bus_bytes = table.catalogue.bus_bytes[table.entry] * table.is_timed[call]
        self.bus_time_ns = np.where(table.is_matched, table.transfer_ns, table.duration_ns)[call] * (
            self.bus_bytes != 0
        )


def _waiting_messages(table: CallTable) -> Indexes:
    """For each call: the receive from the rank that came last, or else the send to it."""
    batches = table.batches()
    chosen = batches.spread((batches.lengths > 1) & (table.awaited != NONE))
    entry = table.entry[chosen]
    awaited_rows = table.row[table.awaited[table.call_of_messages()[chosen]]]
    is_to_awaited = table.catalogue.partners[entry] == table.catalogue.as_peers(table.ranks)[awaited_rows]
    fitness = np.zeros(len(chosen), np.int8)
    fitness[chosen] = 2 * is_to_awaited + table.catalogue.is_receive[entry]
    return batches.first_lowest(-fitness)
