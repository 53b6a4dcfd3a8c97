"""Which part of each collective is waiting and which is transfer, as `flagprof collectives` splits them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from flagprof.analysis.job.arrays import Column
from flagprof.analysis.job.calls import CallTable
from flagprof.analysis.lanes.scene import Label, Part, Span, State
from flagprof.model.events import NONE, Integers, Mask
from flagprof.model.exchanges import Exchange, Exchanges
from flagprof.model.groups import Kind, kind_of


@dataclass
class Split:
    """Of one rank's exchanges in one step. Each array has a value for each."""

    exchanges: Exchanges
    wait_ns: Integers
    transfer_ns: Integers
    is_transfer: Mask
    """False where a member's times are not known, so that `transfer_ns` may be waiting too."""
    is_bubble: Mask
    awaited: Integers
    """The rank that came last, or NONE."""


def splits_of(table: CallTable, ranks: list[int], stages: dict[int, int]) -> dict[int, Split]:
    """For those of the ranks that are in the table."""
    awaited_row = np.append(table.row, NONE)[table.awaited]  # NONE takes the last entry, here and below.
    awaited = np.append(table.ranks, NONE)[awaited_row]
    stage = np.array([*(stages.get(rank, NONE) for rank in table.ranks), NONE])
    own_stage, awaited_stage = stage[table.row], stage[awaited_row]
    is_other_stage = (own_stage != NONE) & (awaited_stage != NONE) & (own_stage != awaited_stage)
    is_bubble = table.is_of(Kind.PIPELINE) | is_other_stage
    is_transfer = table.is_matched & ~table.is_bound
    columns: list[Column] = [table.wait_ns(), table.own_transfer_ns(), is_transfer, is_bubble, awaited]
    return {
        rank: Split(table.exchanges[rank], *(column[table.slices[rank]].copy() for column in columns))
        for rank in ranks
        if rank in table.exchanges
    }


def stretches_of(split: Split) -> list[tuple[Span, Label]]:
    """Where two overlap, the one that ends first has the time. So that one is listed later."""
    timed = [
        (each.timing.offset_ns + each.timing.duration_ns, index, each)
        for index, each in enumerate(split.exchanges)
        if each.timing
    ]
    stretches = []
    for end_ns, index, exchange in sorted(timed, key=lambda each: -each[0]):
        arrived_ns = end_ns - int(split.transfer_ns[index])
        what = _described(exchange)
        if wait_ns := int(split.wait_ns[index]):
            stretches.append((Span(arrived_ns - wait_ns, arrived_ns), _waiting(split, index, what)))
        part = Part(State.TRANSFER if split.is_transfer[index] else State.COMMUNICATION)
        stretches.append((Span(arrived_ns, end_ns), Label(part, what)))
    return stretches


def _described(exchange: Exchange) -> str:
    operations = " and ".join(dict.fromkeys(message.operation.value for message in exchange.messages))
    kind = kind_of(exchange.messages[0])
    return operations if kind is Kind.OTHER else f"{kind} {operations}"


def _waiting(split: Split, index: int, what: str) -> Label:
    part = Part(State.BUBBLE if split.is_bubble[index] else State.WAITING)
    awaited = split.awaited[index]
    return Label(part, what if awaited == NONE else f"for rank {awaited}, in {what}")
