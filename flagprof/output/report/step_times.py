"""The chart of step times. Heights are percentages of the chart's."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flagprof.enums import StrEnum
from flagprof.model.verdicts import Completeness
from flagprof.output.between import gap_lines
from flagprof.output.report.grid import Grid, fitting_across, groups, span
from flagprof.output.report.side import Side
from flagprof.output.text import milliseconds

_MOST_BARS = 120
"""The sides of a diff share these between them, as they share the page's width."""
_BARS_IN_A_FIGURES_WIDTH = 7
"""A bar's figure is about as wide as so many of the narrowest bars."""
_TICKS = 5
"""About how many ticks lie under the highest bar."""
_ROUND_FACTORS = (1, 2, 2.5, 5, 10)
_HEADROOM = 1.08
"""The chart is higher than its highest bar by this factor at least, which leaves room for the bar's figure."""


class BarKind(StrEnum):
    """What the steps of a bar are. Each is a CSS class too."""

    CAPTURED = "captured"
    WATCHED = "watched"
    LOSSY = "lossy"
    BETWEEN = "between"


_MEANINGS = {
    BarKind.CAPTURED: "captured: wall time",
    BarKind.WATCHED: "only watched: host time",
    BarKind.LOSSY: "lossy",
    BarKind.BETWEEN: "the time before each step, since the one before it",
}


@dataclass
class Bar:
    """One step, or several neighbours, over all ranks."""

    kind: BarKind
    height: float
    """The median's."""
    least: float
    most: float
    value: str
    """The figure over the bar. Empty where the bars are too narrow for figures."""
    label: str
    tip: str
    step: int | None
    """The slowest of its captured steps, to which it leads."""


class Tick(NamedTuple):
    height: float
    label: str


@dataclass
class Chart:
    bars: list[Bar]
    ticks: list[Tick]
    steps_in_bar: int

    @property
    def legend(self) -> dict[BarKind, str]:
        return {bar.kind: _MEANINGS[bar.kind] for bar in self.bars}

    @property
    def widest(self) -> int:
        """The characters of the longest figure over a bar."""
        return max(len(bar.value) for bar in self.bars)

    @property
    def widest_tick(self) -> int:
        return max(len(tick.label) for tick in self.ticks)


@dataclass
class _Axis:
    """The vertical axis, which begins at zero and ends on a tick."""

    tick_ns: float
    intervals: int

    @classmethod
    def up_to(cls, highest_ns: float) -> _Axis:
        power = 10.0 ** math.floor(math.log10(highest_ns / _TICKS))
        tick_ns = next(factor * power for factor in _ROUND_FACTORS if _TICKS * factor * power >= highest_ns)
        return cls(tick_ns, math.ceil(highest_ns * _HEADROOM / tick_ns))

    def height(self, time_ns: float) -> float:
        return round(100 * time_ns / (self.intervals * self.tick_ns), 2)

    def ticks(self) -> list[Tick]:
        return [
            Tick(round(100 * index / self.intervals, 2), f"{index * self.tick_ns / 1e6:,g}")
            for index in range(self.intervals + 1)
        ]


def chart(side: Side, all_sides: list[Side]) -> Chart | None:
    """One side's steps. All sides are on one scale, so that they can be compared by eye."""
    return _chart(side, side.times, [other.times for other in all_sides], kind=None)


def chart_of_gaps(side: Side, all_sides: list[Side]) -> Chart | None:
    """None unless `flagprof steps` speaks of the time between steps on some side."""
    if not any(gap_lines(other.lead_rank) for other in all_sides):
        return None
    grids = [Grid.of(other.compared.ranks, lambda step: step.gap_ns) for other in all_sides]
    return _chart(side, grids[all_sides.index(side)], grids, BarKind.BETWEEN)


def _chart(side: Side, grid: Grid, all_grids: list[Grid], kind: BarKind | None) -> Chart | None:
    if not grid.steps:
        return None
    axis = _Axis.up_to(max(float(np.nanmax(other.values, initial=1)) for other in all_grids))
    most_bars = _MOST_BARS // len(all_grids)
    step_groups = groups(len(grid.steps), most_bars)
    kinds = [kind for _ in step_groups] if kind else _kinds(side, step_groups)
    labels = fitting_across([str(grid.steps[group.start]) for group in step_groups])
    captured = {step.step for step in side.counted} if side.inside.scenes else set()
    bars = [_bar(grid, *each, axis, captured) for each in zip(step_groups, kinds, labels, strict=True)]
    if len(bars) > most_bars // _BARS_IN_A_FIGURES_WIDTH:
        for bar in bars:
            bar.value = ""
    return Chart(bars, axis.ticks(), steps_in_bar=step_groups[0].stop)


def _kinds(side: Side, step_groups: list[slice]) -> list[BarKind]:
    """The kind of each bar. One lossy step makes its bar lossy, and else one captured step makes it captured."""
    captured = {step.step for step in side.counted}
    with_caveats = [step for rank in side.times.ranks for step in rank.captured_steps if step.caveats]
    lossy = {step.step for step in with_caveats if step.completeness is Completeness.LOSSY}
    kinds = []
    for group in step_groups:
        numbers = set(side.times.steps[group])
        if numbers & lossy:
            kinds.append(BarKind.LOSSY)
        elif numbers & captured:
            kinds.append(BarKind.CAPTURED)
        else:
            kinds.append(BarKind.WATCHED)
    return kinds


def _bar(grid: Grid, group: slice, kind: BarKind, label: str, axis: _Axis, captured: set[int]) -> Bar:
    least_ns, median_ns, most_ns = np.nanpercentile(grid.values[:, group], [0, 50, 100]).tolist()
    tip = f"step {span(grid.steps, group)} ({kind}): {milliseconds(median_ns)} ms"
    if least_ns != most_ns:
        tip += f", from {milliseconds(least_ns)} to {milliseconds(most_ns)}"
    longest_ns = dict(zip(grid.steps[group], np.nanmax(grid.values[:, group], axis=0), strict=True))
    return Bar(
        kind=kind,
        height=axis.height(median_ns),
        least=axis.height(least_ns),
        most=axis.height(most_ns),
        value=milliseconds(median_ns),
        label=label,
        tip=tip,
        step=max(captured & longest_ns.keys(), key=longest_ns.__getitem__, default=None),
    )
