"""Kernel time outside collectives. A collective's kernel spins while it waits, so its time is no measure of work."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import compress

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

    def are_in(self, rank: Rank, usage: Usage) -> bool:
        return any(self._rows(rank, usage))

    def time_ns(self, rank: Rank, usage: Usage) -> int:
        """That of the collectives among a rank's kernels."""
        return sum(compress(usage.time_ns, self._rows(rank, usage)))

    def compute_ns(self, rank: Rank, step: Step) -> int | None:
        if step.kernel_ns is None:
            return None
        return step.kernel_ns - self.time_ns(rank, step.usage)

    def _rows(self, rank: Rank, usage: Usage) -> Iterable[bool]:
        """Whether each row is a collective."""
        if rank.unit is not Unit.KERNELS:
            return ()
        return map(self._includes, map(rank.names.__getitem__, usage.name))

    @cached_property
    def _includes(self) -> Callable[[str], bool]:
        return cache(self.include)
