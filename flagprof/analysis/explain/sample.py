"""Which of a job's ranks are replayed, and for which others each of them stands."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from flagprof.model.events import Integers


@dataclass
class Sample:
    stand_ins: dict[int, int]
    """For every rank, the replayed one that is most like it."""
    standouts: list[int] = field(default_factory=list)
    """The ranks that had to be replayed, the most telling first. Some are not, if they were too many."""

    @classmethod
    def of_all(cls, ranks: Iterable[int]) -> Sample:
        return cls({rank: rank for rank in ranks})

    @cached_property
    def ranks(self) -> list[int]:
        """Those that are replayed."""
        return [rank for rank in self.stand_ins if self.has(rank)]

    @property
    def is_whole(self) -> bool:
        return len(self.ranks) == len(self.stand_ins)

    @cached_property
    def stands_for(self) -> dict[int, list[int]]:
        """By replayed rank. Each stands for itself too."""
        result = defaultdict(list)
        for rank, stand_in in self.stand_ins.items():
            result[stand_in].append(rank)
        return dict(result)

    @cached_property
    def weights(self) -> Integers:
        """Indexed by a replayed rank: for how many it stands."""
        return np.bincount(list(self.stand_ins.values()))

    def has(self, rank: int) -> bool:
        return self.stand_ins.get(rank) == rank
