"""Add up the work of each module, or of each range, over ranks and steps."""

from __future__ import annotations

from dataclasses import dataclass

from flagprof.errors import FlagprofError
from flagprof.model.charges import NO_MODULE, NO_RANGE, Charge, Charges, summed
from flagprof.model.choices import Grouping
from flagprof.model.step import Step, Usage
from flagprof.model.summary import Rank

_NO_OWNER = {Grouping.MODULE: NO_MODULE, Grouping.RANGE: NO_RANGE}
_NOT_RECORDED = {
    Grouping.MODULE: (
        "The trace has no modules. Record it with profile_modules=true, "
        "or give torch.profiler with_stack=True and with_modules=True."
    ),
    Grouping.RANGE: (
        "The trace has no ranges but its steps, and a baseline keeps none. Mark them with "
        "torch.profiler.record_function, or with NVTX or ROCTx under another profiler."
    ),
}


@dataclass
class Owned:
    in_steps: Charge
    unassigned: Charge
    has_owner: bool

    @property
    def backward_ns(self) -> int | None:
        return self.in_steps.plus(self.unassigned).backward_ns

    @property
    def forward_ns(self) -> int | None:
        """None for the work that has no owner, of which much is in neither pass."""
        if self.backward_ns is None or not self.has_owner:
            return None
        return self.in_steps.time_ns + self.unassigned.time_ns - self.backward_ns


def by_owner(ranks: list[Rank], by: Grouping) -> dict[str, Owned]:
    """All of the ranks' work is in it, also that of a rank or a capture that was recorded without these owners."""
    of_steps = [(_of_step(step, by), step.usage) for rank in ranks for step in rank.captured_steps]
    of_no_step = [(_of_no_step(rank, by), rank.unassigned) for rank in ranks]
    if all(charges is None for charges, _usage in of_steps + of_no_step):
        raise FlagprofError(_NOT_RECORDED[by])
    no_owner = _NO_OWNER[by]
    in_steps = summed(_completed(charges, usage, no_owner) for charges, usage in of_steps) or {}
    unassigned = summed(_completed(charges, usage, no_owner) for charges, usage in of_no_step) or {}
    return {
        name: Owned(in_steps.get(name, Charge()), unassigned.get(name, Charge()), has_owner=name != no_owner)
        for name in in_steps | unassigned
    }


def _of_step(step: Step, by: Grouping) -> Charges | None:
    return step.modules if by is Grouping.MODULE else step.ranges


def _of_no_step(rank: Rank, by: Grouping) -> Charges | None:
    return rank.unassigned_modules if by is Grouping.MODULE else rank.unassigned_ranges


def _completed(charges: Charges | None, usage: Usage, no_owner: str) -> Charges | None:
    """With whatever of the usage they lack."""
    known = (charges or {}).values()
    calls = sum(usage.calls) - sum(charge.calls for charge in known)
    time_ns = sum(usage.time_ns) - sum(charge.time_ns for charge in known)
    if not calls:
        return charges
    return summed([charges, {no_owner: Charge(calls, time_ns, backward_ns=None)}])
