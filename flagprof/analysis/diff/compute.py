"""Kernel time outside collectives. A collective's kernel spins while it waits, so its time is no measure of work."""

from __future__ import annotations

from dataclasses import dataclass

from flagprof.model.categories import COMMUNICATION, Rules, categorise
from flagprof.model.step import Step, Usage
from flagprof.model.summary import Rank, Unit


@dataclass(frozen=True)
class CollectiveKernels:
    """Tells collectives by their names, which every baseline keeps."""

    rules: Rules = ()

    @classmethod
    def under(cls, categories: Rules) -> CollectiveKernels:
        """A user's categories can add collectives. Another name for one only changes where its time is shown."""
        return cls(tuple((name, pattern) for name, pattern in categories if name == COMMUNICATION))

    def include(self, name: str) -> bool:
        return categorise(name, self.rules) == COMMUNICATION

    def of(self, rank: Rank, usage: Usage) -> Usage:
        """The collectives among a rank's kernels."""
        found = Usage()
        if rank.unit is Unit.KERNELS:
            for index, calls, time_ns in usage.rows():
                if self.include(rank.names[index]):
                    found.add(index, calls, time_ns)
        return found

    def compute_ns(self, rank: Rank, step: Step) -> int | None:
        if step.kernel_ns is None:
            return None
        return step.kernel_ns - sum(self.of(rank, step.usage).time_ns)
