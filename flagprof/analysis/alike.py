"""Fold many ranks into groups of those that are alike, and pick from many steps those that are worth a look.

This only shortens what is shown. A rank that differs may be the one that waits: `ranks` says who is to blame.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median, median_low
from typing import NamedTuple

import numpy as np

from flagprof.model.step import Step
from flagprof.model.summary import Rank
from flagprof.model.verdicts import Completeness

MOST_STEPS = 40
"""More steps than this are not all shown."""
_LAST_STEPS = 10
_UNUSUAL_STEPS = 10
_LEAST_DIFFERENCE = 0.05
_USUAL_DIFFERENCES = 6
"""A figure stands out if it is `_LEAST_DIFFERENCE` from the median, and this many times as far as is usual."""


class Figures(NamedTuple):
    """Medians over steps. None where there is no such figure."""

    kernels: float | None
    kernel_ns: float | None
    compute_ns: float | None
    """Kernel time includes the wait in collectives, so a slow GPU shows only here."""
    step_ns: float | None
    """The wall time of the counted steps, or else the host's time in the watched ones."""


@dataclass
class Group:
    ranks: list[Rank]
    stage: int | None
    figures: Figures
    """The medians of its ranks'."""
    stands_out_in: str | None = None
    """For a rank that has a group to itself: the field of `Figures` in which it differs most from its like."""
    difference: float = 0
    """By what share that figure lies above their median."""


def fold(ranks: Sequence[Rank], stages: Mapping[int, int]) -> list[Group]:
    """Incomplete and stalled ranks come first, then those that stand out, the furthest first."""
    by_kind: dict[Hashable, list[Rank]] = {}
    for rank in ranks:
        stage = None if rank.rank is None else stages.get(rank.rank)
        kind = stage, rank.device, rank.attempt, rank.completeness, rank.is_stalled, len(rank.counted_steps)
        by_kind.setdefault(kind, []).append(rank)
    groups = [group for members in by_kind.values() for group in _split(members, stages)]
    return sorted(groups, key=_urgency)


def notable_steps(steps: list[Step]) -> list[Step]:
    """All of a few. Of many, the last, the incomplete, and those whose time is furthest from the median."""
    if len(steps) <= MOST_STEPS:
        return steps
    usual_ns = median(map(_time_ns, steps))
    others = [step for step in steps[:-_LAST_STEPS] if step.caveats or _time_ns(step) != usual_ns]
    unusual = sorted(others, key=lambda step: (not step.caveats, -abs(_time_ns(step) - usual_ns)))
    return sorted(unusual[:_UNUSUAL_STEPS], key=lambda step: step.step) + steps[-_LAST_STEPS:]


def _time_ns(step: Step) -> int:
    return step.host_ns if step.wall_ns is None else step.wall_ns


def _split(ranks: list[Rank], stages: Mapping[int, int]) -> list[Group]:
    """Each rank that stands out from these, and the rest together."""
    stage = None if ranks[0].rank is None else stages.get(ranks[0].rank)
    figures = [_figures_of(rank) for rank in ranks]
    by_figure = [_differences(column) for column in zip(*figures, strict=True)]
    groups = []
    rest = []
    for index, differences in enumerate(zip(*by_figure, strict=True)):
        if largest := max(differences, key=abs):
            name = Figures._fields[differences.index(largest)]
            groups.append(Group([ranks[index]], stage, figures[index], name, largest))
        else:
            rest.append(index)
    if rest:
        usual = Figures(*map(_median, zip(*(figures[index] for index in rest), strict=True)))
        groups.append(Group([ranks[index] for index in rest], stage, usual))
    return groups


def _figures_of(rank: Rank) -> Figures:
    if counted := rank.counted_steps:
        return Figures(
            _median([step.kernels for step in counted]),
            _median([step.kernel_ns for step in counted]),
            _median([step.compute_ns for step in counted if step.parts]),
            _median([step.wall_ns for step in counted]),
        )
    if watched := rank.watched_steps:
        return Figures(None, None, None, float(np.median(watched.host_ns)))
    return Figures(rank.kernels, rank.kernel_ns, None, None)


def _median(figures: Sequence[float | None]) -> float | None:
    known = [figure for figure in figures if figure is not None]
    return median_low(known) if known else None


def _differences(figures: Sequence[float | None]) -> list[float]:
    """For each figure that stands out, by what share it lies above the median. 0 for the others."""
    middle = _median(figures) or 0
    shares = [0 if figure is None else (figure - middle) / max(middle, 1) for figure in figures]
    least = max(_LEAST_DIFFERENCE, _USUAL_DIFFERENCES * median_low(map(abs, shares)))
    return [share if abs(share) >= least else 0 for share in shares]


def _urgency(group: Group) -> tuple[bool, bool, bool, float, int]:
    rank = group.ranks[0]
    completeness = rank.completeness
    return (
        completeness is not Completeness.LOSSY,
        not rank.is_stalled,
        completeness is Completeness.COMPLETE or bool(rank.watched_steps and not rank.captured_steps),
        -abs(group.difference),
        group.stage or 0,
    )
