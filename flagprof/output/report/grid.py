"""Figures by rank and step, and how neighbours are merged where there are too many to draw."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flagprof.model.step import Step
from flagprof.model.summary import Rank

_CHARACTERS_ACROSS = 32

Figures = NDArray[np.float64]
"""One row for each rank and one column for each step, with NaN where there is no figure."""


@dataclass
class Grid:
    """A figure for each rank and step. Ranks and steps that have none at all are left out."""

    ranks: list[Rank]
    steps: list[int]
    values: Figures

    @classmethod
    def of(cls, ranks: list[Rank], figure_of: Callable[[Step], float | None]) -> Grid:
        return cls.of_rows(ranks, lambda rank: [figure_of(step) for step in rank.steps])

    @classmethod
    def of_rows(cls, ranks: list[Rank], figures_of: Callable[[Rank], list[float | None]]) -> Grid:
        """`figures_of` gives one for each of a rank's steps."""
        numbers = sorted({step.step for rank in ranks for step in rank.steps})
        column_of = {number: column for column, number in enumerate(numbers)}
        values = np.full((len(ranks), len(numbers)), np.nan)
        for row, rank in enumerate(ranks):
            columns = [column_of[step.step] for step in rank.steps]
            values[row, columns] = np.array(figures_of(rank), float)  # None becomes NaN.
        known = ~np.isnan(values)
        kept_rows = np.flatnonzero(known.any(axis=1))
        kept_columns = np.flatnonzero(known.any(axis=0))
        return cls(
            ranks=[ranks[row] for row in kept_rows],
            steps=[numbers[column] for column in kept_columns],
            values=values[np.ix_(kept_rows, kept_columns)],
        )


def groups(count: int, most: int) -> list[slice]:
    """Cut `count` items into at most `most` groups of neighbours."""
    size = max(math.ceil(count / most), 1)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def span(labels: list[int] | list[str], group: slice) -> str:
    """The label of a group, as in `8-15`."""
    first = labels[group.start]
    last = labels[group.stop - 1]
    if first == last:
        return str(first)
    return f"{first}-{last}"


def fitting_across(labels: list[str]) -> list[str]:
    """As many of a horizontal axis's labels as fit the narrowest window."""
    return thinned(labels, _CHARACTERS_ACROSS // (max(map(len, labels)) + 1))


def thinned(labels: list[str], most: int) -> list[str]:
    """Keep at most `most` of an axis's labels, evenly spaced, and blank the others."""
    spacing = math.ceil(len(labels) / max(most, 1))
    return [label if index % spacing == 0 else "" for index, label in enumerate(labels)]
