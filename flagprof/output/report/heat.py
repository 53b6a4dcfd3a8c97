"""Rank-by-step heat maps. In a large one a cell stands for several, and shows the one that stands out most."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from flagprof.analysis.job.watched.compare import watched_ranks
from flagprof.analysis.job.watched.times import GC, Times
from flagprof.model.parts import BACKWARD, DATA, FORWARD, OPTIMIZER, OTHER
from flagprof.model.step import Step
from flagprof.model.summary import Rank
from flagprof.output.report.grid import Figures, Grid, fitting_across, groups, span, thinned
from flagprof.output.report.side import Side, step_time_ns
from flagprof.output.text import milliseconds, number, shorten

_MOST_ROWS = 64
_MOST_COLUMNS = 60
"""The sides of a diff share these between them."""
_MOST_LABELLED_ROWS = 16
_MOST_COLUMNS_WITH_FIGURES = 12
_LONGEST_ROW_LABEL = 24
_LONGEST_RANK_IN_TIP = 40
_SHADES = 5
"""How many shades of red there are, and of blue. styles/charts.css has a class for each."""
_LEAST_REACH_SHARE = 0.2
"""Full colour takes at least this share of a step, so that noise stays pale."""
_TITLES_OF_PARTS = {
    DATA: "Loading data",
    FORWARD: "Forward",
    BACKWARD: "Backward",
    OPTIMIZER: "Optimizer",
    GC: "Garbage collection",
    OTHER: "Outside the phases",
}
_NO_FIGURE = -1
"""The distance from the median of a rank and step that has no figure. Any real distance is larger."""


@dataclass
class Cell:
    shade: int
    """From -5, the most blue, to 5, the most red."""
    value: str
    tip: str
    place: str | None
    """Its lane and its step, as in `5 12`, where that step was captured."""


class Row(NamedTuple):
    label: str
    cells: list[Cell | None]
    """None where no rank and step of the cell has a figure."""


@dataclass
class HeatMap:
    title: str
    meaning: str
    reach: str
    """The distance from the median that gets full colour."""
    columns: list[str]
    rows: list[Row]
    merged: bool
    """Whether a cell stands for several ranks or steps."""
    roomy: bool
    """Whether the cells are large enough to hold their figures."""

    @property
    def widest(self) -> int:
        """The characters of the longest figure."""
        return max(len(cell.value) for row in self.rows for cell in row.cells if cell)


@dataclass(frozen=True)
class _Scale:
    """How a map's figures are written and coloured."""

    write: Callable[[float], str]
    unit: str
    least_reach: float
    """Full colour is at least this far from the median."""


@dataclass
class _Figures:
    """What a map shows. A cell is red where its figure's `excess` is positive, and blue where negative."""

    title: str
    meaning: str
    grid: Grid
    excess: Figures
    scale: _Scale
    reach: float | None = None
    """The excess that gets full colour, if not the largest."""


def maps(side: Side, sides: int = 1) -> list[HeatMap]:
    """A rank that waits for a late one has a long step too, so the map that tells the two apart comes first."""
    times = side.times if side.compared is side.run else Grid.of(side.run.ranks, step_time_ns)
    if not times.steps:
        return []
    least_reach_ns = _LEAST_REACH_SHARE * float(np.nanmedian(times.values))
    time = _Scale(milliseconds, "ms", max(least_reach_ns, 1))
    meaning = "Red is slower than the median, which a rank also is by waiting for another."
    step_time = _against_median("Step time", meaning, times, time)
    between = _between_steps(side, time)
    of_host = [between, step_time] if side.has_stragglers else [step_time, between]
    ordered = [
        _in_collectives(side, time),
        *_in_late_parts(side, time),
        *of_host,
        _kernel_time(side, time),
        _counts(side),
    ]
    return [_draw(figures, side, _MOST_COLUMNS // sides) for figures in ordered if figures]


def _in_collectives(side: Side, scale: _Scale) -> _Figures | None:
    if side.comparison is None:
        return None
    group_of: dict[int | None, str] = {standing.rank: standing.group for standing in side.comparison.ranks}
    grid = Grid.of([rank for rank in side.run.ranks if rank.rank in group_of], _collective_ns)
    if len(grid.ranks) < 2:
        return None
    meaning = "Red waits less than its peers do in that step: it came late, and they waited for it."
    return _Figures("In collectives", meaning, grid, _of_peers(grid, group_of, np.nanmedian) - grid.values, scale)


def _in_late_parts(side: Side, scale: _Scale) -> list[_Figures]:
    """A map for each part of the watched steps in which some rank is late."""
    stragglers = side.comparison.stragglers if side.comparison else []
    return [
        _in_part(side, part, scale, max(delays_ns))
        for part in _TITLES_OF_PARTS
        if (delays_ns := [each.late_ns for each in stragglers if each.part == part])
    ]


def _in_part(side: Side, part: str, scale: _Scale, late_ns: float) -> _Figures:
    """Full colour is the lateness that was found, so that one long stall does not make it pale."""
    ranks = watched_ranks(side.run)
    grid = Grid.of_rows(ranks, lambda rank: _times_in_part(rank, part))
    stages = {rank.rank: str(rank.pipeline_stage) for rank in ranks}
    # Half of a stage can be slow at once, so the lower of two middle figures is the usual one.
    lower_median = partial(np.nanquantile, q=0.5, method="lower")
    excess = grid.values - _of_peers(grid, stages, lower_median)
    meaning = "Red takes longer there than its stage does, which a rank also does by waiting for its tensor partner."
    return _Figures(_TITLES_OF_PARTS[part], meaning, grid, excess, scale, reach=late_ns)


def _times_in_part(rank: Rank, part: str) -> list[float | None]:
    """For each step. Only those that were watched and follow another have one."""
    numbers = [step.step for step in rank.steps if step.only_watched and step.before_ns is not None]
    times_ns = dict(zip(numbers, Times(rank, numbers).of(part), strict=True))
    return [times_ns.get(step.step) for step in rank.steps]


def _collective_ns(step: Step) -> int | None:
    """A step with no collective gets no cell, as it would look like the latest of all."""
    if step.collective_ns == 0:
        return None
    return step.collective_ns


def _of_peers(grid: Grid, group_of: dict[int | None, str], middle: Callable[..., Figures]) -> Figures:
    """For each cell, the middle figure of its group in that step. Pipeline stages differ by design."""
    rows_of_group: dict[str, list[int]] = {}
    for row, rank in enumerate(grid.ranks):
        rows_of_group.setdefault(group_of[rank.rank], []).append(row)
    usual = np.full_like(grid.values, np.nan)
    for rows in rows_of_group.values():
        is_empty_column = np.isnan(grid.values[rows]).all(axis=0)
        block = np.ix_(np.array(rows), np.flatnonzero(~is_empty_column))
        usual[block] = middle(grid.values[block], axis=0)
    return usual


def _between_steps(side: Side, scale: _Scale) -> _Figures | None:
    grid = Grid.of(side.run.ranks, lambda step: step.before_ns)
    if not grid.steps or np.nanmax(grid.values) <= 0:
        return None
    return _against_median("Between steps", "Red is a longer pause before the step.", grid, scale)


def _kernel_time(side: Side, scale: _Scale) -> _Figures | None:
    if not side.counted or not side.is_on_gpu:
        return None
    grid = Grid.of(side.run.ranks, lambda step: step.kernel_ns)
    return _against_median("Kernel time", "Red is more than the median.", grid, scale)


def _counts(side: Side) -> _Figures | None:
    if not side.counted:
        return None
    grid = Grid.of(side.run.ranks, side.count_in)
    if not grid.steps:
        return None
    unit = side.profile.unit
    return _against_median(unit.capitalize(), "Red is more than the median.", grid, _Scale(number, unit, least_reach=1))


def _against_median(title: str, meaning: str, grid: Grid, scale: _Scale) -> _Figures:
    return _Figures(title, meaning, grid, grid.values - np.nanmedian(grid.values), scale)


def _draw(figures: _Figures, side: Side, most_columns: int) -> HeatMap:
    grid, excess, scale = figures.grid, figures.excess, figures.scale
    captured = {step.step for step in side.counted}
    distance = np.nan_to_num(np.abs(excess), nan=_NO_FIGURE)
    reach = figures.reach or max(float(distance.max()), scale.least_reach)

    def cell(ranks: slice, steps: slice) -> Cell | None:
        block = distance[ranks, steps]
        row_in_block, column_in_block = divmod(int(block.argmax()), steps.stop - steps.start)
        row = ranks.start + row_in_block
        column = steps.start + column_in_block
        if distance[row, column] == _NO_FIGURE:
            return None
        value = scale.write(float(grid.values[row, column]))
        rank = shorten(grid.ranks[row].label, _LONGEST_RANK_IN_TIP)
        shade = round(_SHADES * float(np.clip(excess[row, column] / reach, -1, 1)))
        step = grid.steps[column]
        lane = side.lanes.get(grid.ranks[row].source)
        place = f"{lane} {step}" if lane is not None and step in captured else None
        return Cell(shade, value, f"{rank}, step {step}: {value} {scale.unit}", place)

    rank_groups = groups(len(grid.ranks), _MOST_ROWS)
    step_groups = groups(len(grid.steps), most_columns)
    rank_names = [shorten(_row_name(rank), _LONGEST_ROW_LABEL) for rank in grid.ranks]
    row_labels = thinned([span(rank_names, ranks) for ranks in rank_groups], _MOST_LABELLED_ROWS)
    rows = [
        Row(label, [cell(ranks, steps) for steps in step_groups])
        for label, ranks in zip(row_labels, rank_groups, strict=True)
    ]
    return HeatMap(
        title=figures.title,
        meaning=figures.meaning,
        reach=f"{scale.write(reach)} {scale.unit}",
        columns=fitting_across([str(grid.steps[steps.start]) for steps in step_groups]),
        rows=rows,
        merged=len(rank_groups) * len(step_groups) < grid.values.size,
        roomy=len(rank_groups) <= _MOST_LABELLED_ROWS and len(step_groups) <= _MOST_COLUMNS_WITH_FIGURES,
    )


def _row_name(rank: Rank) -> str:
    """A rank's label without the word "rank", which heads the column."""
    if rank.rank is None:
        return rank.label
    if rank.attempt:
        return f"{rank.rank} (attempt {rank.attempt})"
    return str(rank.rank)
