"""Grouping and adding up in arrays. Floats are added in order, so a sum is the one that a plain loop would give."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flagprof.model.events import NONE, Mask

Column = NDArray[Any]
Indexes = NDArray[np.signedinteger[Any]]
Floats = NDArray[np.float64]


@dataclass
class Runs:
    """Items that are cut into runs, none of which is empty."""

    bounds: Indexes
    """Where each run starts, and where the last one stops."""

    @classmethod
    def of(cls, *columns: Column) -> Runs:
        """A run lasts for as long as no column changes."""
        is_bound = np.ones(len(columns[0]) + 1, bool)
        is_bound[1:-1] = np.any([column[1:] != column[:-1] for column in columns], axis=0)
        return cls(np.flatnonzero(is_bound))

    @property
    def starts(self) -> Indexes:
        return self.bounds[:-1]

    @property
    def lengths(self) -> Indexes:
        return np.diff(self.bounds)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def slice_of(self, run: int) -> slice:
        return slice(self.bounds[run], self.bounds[run + 1])

    def spread(self, of_runs: Column) -> Column:
        """For each item, the value of its run."""
        return np.repeat(of_runs, self.lengths)

    def positions(self) -> Indexes:
        """For each item, how many come before it in its run."""
        positions: Indexes = np.arange(self.bounds[-1]) - self.spread(self.starts)
        return positions

    def lowest(self, values: Column) -> Column:
        return np.minimum.reduceat(values, self.starts)

    def highest(self, values: Column) -> Column:
        return np.maximum.reduceat(values, self.starts)

    def first_lowest(self, values: Column) -> Indexes:
        """For each run, the first of the items that have its lowest value."""
        is_lowest = values == self.spread(self.lowest(values))
        return self.lowest(np.where(is_lowest, np.arange(len(values)), len(values)))

    def differ(self, values: Indexes) -> Mask:
        """Which runs have several values other than NONE."""
        return self.highest((values != NONE) & (values != self.spread(self.highest(values))))


def numbered(*columns: Indexes) -> tuple[Indexes, Indexes]:
    """Number the distinct rows in the order in which they first come. Gives each row's number, and each one's first."""
    keys = np.ravel_multi_index(columns, [int(column.max(initial=0)) + 1 for column in columns])
    order = np.argsort(keys, kind="stable")
    equal = Runs.of(keys[order])
    firsts = order[equal.starts]
    by_first = np.argsort(firsts)
    numbers = np.empty(len(keys), np.int64)
    numbers[order] = equal.spread(np.argsort(by_first))
    return numbers, firsts[by_first]


def lowest_by(owners: Indexes, values: Column, count: int) -> Column:
    """For each of `count` owners, the lowest of its values. It is the highest of all for one that has none."""
    lowest = np.full(count, values.max(initial=0))
    np.minimum.at(lowest, owners, values)
    return lowest


def added(total: float, values: Floats) -> float:
    return float(np.cumsum(np.append(total, values))[-1])


def ratio(above: Column, below: Column) -> Floats:
    """0 where there is nothing below."""
    result: Floats = np.divide(above, below, out=np.zeros(len(above)), where=below > 0)
    return result
