"""The work that is charged to a module or to a range."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

NO_MODULE = "(no module)"
NO_RANGE = "(no range)"
"""They stand for the owner of the work that has none."""

TORCH_MODULE_PREFIX = "nn.Module: "
"""Followed by a module's class and a count of its instances, as in `Linear_3`. torch.profiler names their calls so."""


class Charge(NamedTuple):
    """Kernels, or operators with their self time where there is no GPU."""

    calls: int = 0
    time_ns: int = 0
    backward_ns: int | None = 0
    """The part of the time that is in the backward pass. None where the trace does not show that pass."""
    collective_ns: int = 0
    """The part of the time that is in collectives, which includes their waiting."""

    def plus(self, other: Charge) -> Charge:
        backward_ns = None
        if self.backward_ns is not None and other.backward_ns is not None:
            backward_ns = self.backward_ns + other.backward_ns
        return Charge(
            self.calls + other.calls,
            self.time_ns + other.time_ns,
            backward_ns,
            self.collective_ns + other.collective_ns,
        )


Charges = dict[str, Charge]
"""By owner. Where it stands as None, the trace has no such owners."""


def summed(parts: Iterable[Charges | None]) -> Charges | None:
    """Those that are None add nothing. If all are, so is the sum."""
    known = [part for part in parts if part is not None]
    if not known:
        return None
    result: Charges = {}
    for part in known:
        for name, charge in part.items():
            result[name] = result.get(name, Charge()).plus(charge)
    return result
