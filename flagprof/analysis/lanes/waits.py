"""Which part of each collective is waiting and which is transfer, as `flagprof collectives` splits them."""

from __future__ import annotations

from flagprof.analysis.job.matching import Call
from flagprof.analysis.lanes.scene import Label, Part, Span, State
from flagprof.model.groups import Kind


def stretches_of(calls: list[Call], stages: dict[int, int]) -> list[tuple[Span, Label]]:
    """Where two overlap, the one that ends first has the time. So that one is listed later."""
    timed = [(call.timing.offset_ns, call.timing.duration_ns, call) for call in calls if call.timing]
    stretches = []
    for offset_ns, duration_ns, call in sorted(timed, key=lambda each: -(each[0] + each[1])):
        end_ns = offset_ns + duration_ns
        arrived_ns = end_ns - call.own_transfer_ns
        what = _described(call)
        if call.wait_ns:
            stretches.append((Span(arrived_ns - call.wait_ns, arrived_ns), _waiting(call, what, stages)))
        is_transfer = call.transfer_ns is not None and not call.is_bound
        part = Part(State.TRANSFER if is_transfer else State.COMMUNICATION)
        stretches.append((Span(arrived_ns, end_ns), Label(part, what)))
    return stretches


def _described(call: Call) -> str:
    operations = " and ".join(dict.fromkeys(message.operation.value for message in call.messages))
    return operations if call.kind is Kind.OTHER else f"{call.kind} {operations}"


def _waiting(call: Call, what: str, stages: dict[int, int]) -> Label:
    awaited = call.awaited.rank if call.awaited else None
    is_other_stage = awaited in stages and stages.get(call.rank) not in (None, stages[awaited])
    part = Part(State.BUBBLE if call.kind is Kind.PIPELINE or is_other_stage else State.WAITING)
    return Label(part, what if awaited is None else f"for rank {awaited}, in {what}")
