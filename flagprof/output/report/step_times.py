"""The chart of step times. Heights are percentages of the chart's."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flagprof.enums import StrEnum
from flagprof.model.verdicts import Completeness
from flagprof.output.report.grid import Grid, groups, span, thinned
from flagprof.output.report.side import Side
from flagprof.output.text import milliseconds

_MOST_BARS = 120
"""The sides of a diff share these between them, as they share the page's width."""
_MOST_LABELS = 12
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


_MEANINGS = {
    BarKind.CAPTURED: "captured: wall time",
    BarKind.WATCHED: "only watched: host time",
    BarKind.LOSSY: "lossy",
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


def chart(side: Side, all_sides: list[Side]) -> Chart:
    """One side's chart. All sides are on one scale, so that they can be compared by eye."""
    axis = _Axis.up_to(max(float(np.nanmax(other.times.values, initial=1)) for other in all_sides))
    grid = side.times
    most_bars = _MOST_BARS // len(all_sides)
    step_groups = groups(len(grid.steps), most_bars)
    if not step_groups:
        return Chart(bars=[], ticks=axis.ticks(), steps_in_bar=0)
    has_room_for_figures = len(step_groups) <= most_bars // _BARS_IN_A_FIGURES_WIDTH
    labels = thinned([str(grid.steps[group.start]) for group in step_groups], _MOST_LABELS)
    bars = [
        _bar(grid, group, kind, label, axis, has_room_for_figures)
        for group, kind, label in zip(step_groups, _kinds(side, step_groups), labels, strict=True)
    ]
    return Chart(bars, axis.ticks(), steps_in_bar=step_groups[0].stop)


def _kinds(side: Side, step_groups: list[slice]) -> list[BarKind]:
    """The kind of each bar. One lossy step makes its bar lossy, and else one captured step makes it captured."""
    captured = {step.step for step in side.counted}
    with_caveats = [step for rank in side.times.ranks for step in rank.steps if step.caveats]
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


def _bar(grid: Grid, group: slice, kind: BarKind, label: str, axis: _Axis, with_figure: bool) -> Bar:
    least_ns, median_ns, most_ns = np.nanpercentile(grid.values[:, group], [0, 50, 100]).tolist()
    tip = f"step {span(grid.steps, group)} ({kind}): {milliseconds(median_ns)} ms"
    if least_ns != most_ns:
        tip += f", from {milliseconds(least_ns)} to {milliseconds(most_ns)}"
    return Bar(
        kind=kind,
        height=axis.height(median_ns),
        least=axis.height(least_ns),
        most=axis.height(most_ns),
        value=milliseconds(median_ns) if with_figure else "",
        label=label,
        tip=tip,
    )
