"""One run, with what several sections of the report need of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flagprof.analysis.flat import FlatProfile, flat_profile
from flagprof.analysis.job.ranks import Comparison, compare_ranks
from flagprof.errors import FlagprofError
from flagprof.model.categories import Rules
from flagprof.model.summary import Rank, Run, Step


@dataclass
class Grid:
    """A figure for each rank and step, NaN where there is none. Every row and column has some."""

    ranks: list[Rank]
    steps: list[int]
    values: NDArray[np.float64]

    @classmethod
    def of(cls, ranks: list[Rank], figure: Callable[[Step], float | None]) -> Grid:
        numbers = sorted({step.step for rank in ranks for step in rank.steps})
        column = {number: index for index, number in enumerate(numbers)}
        values = np.full((len(ranks), len(numbers)), np.nan)
        for row, rank in zip(values, ranks, strict=True):
            row[[column[step.step] for step in rank.steps]] = np.array(list(map(figure, rank.steps)), float)
        known = ~np.isnan(values)
        rows, columns = np.flatnonzero(known.any(axis=1)), np.flatnonzero(known.any(axis=0))
        return cls([ranks[i] for i in rows], [numbers[i] for i in columns], values[np.ix_(rows, columns)])


@dataclass
class Side:
    title: str
    """`base` or `new` in a diff, and otherwise empty."""
    run: Run
    completeness: str
    counted: list[Step]
    """The captured steps of all ranks."""
    times: Grid
    """Wall time, or the time on the host for a step that was not captured."""
    profile: FlatProfile
    comparison: Comparison | None

    @classmethod
    def of(cls, title: str, run: Run, rules: Rules) -> Side:
        try:
            comparison = compare_ranks(run)
        except FlagprofError:  # There are no two ranks to compare.
            comparison = None
        return cls(
            title,
            run,
            run.completeness if run.has_data or run.completeness == "lossy" else "unknown",
            [step for rank in run.ranks for step in rank.counted_steps],
            Grid.of(run.ranks, lambda step: step.host_ns if step.wall_ns is None else step.wall_ns),
            flat_profile(run.ranks, rules=rules),
            comparison,
        )

    @property
    def parts(self) -> dict[str, float]:
        """Mean time a step, largest first. With no steps, the time in all by category."""
        sums: Counter[str] = Counter()
        for step in self.counted:
            sums.update(step.parts)
        for row in () if self.counted else self.profile.rows:
            sums[row.category] += row.time_ns
        return {name: ns / max(len(self.counted), 1) for name, ns in sums.most_common() if ns > 0}


def groups(count: int, most: int) -> list[slice]:
    """Cut `count` items into at most `most` runs of neighbours."""
    size = max(-(-count // most), 1)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def span(labels: list[int] | list[str], group: slice) -> str:
    first, last = labels[group.start], labels[group.stop - 1]
    return str(first) if first == last else f"{first}-{last}"
