"""The chart of step times. Heights are percentages of the chart's."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from flagprof.output.report.side import Side, groups, span
from flagprof.output.text import milliseconds

_MOST_BARS = 120
_MOST_LABELS = 12


@dataclass
class Bar:
    kind: str
    """`captured`, `watched` or `lossy`."""
    height: float
    least: float
    most: float
    value: str
    label: str
    tip: str


@dataclass
class Chart:
    bars: list[Bar]
    ticks: list[tuple[float, str]]
    steps_in_bar: int


def charts(sides: list[Side]) -> list[Chart]:
    """On one scale, so that the sides of a diff can be compared by eye."""
    highest = max(float(np.nanmax(side.times.values, initial=1)) for side in sides)
    power = 10.0 ** math.floor(math.log10(highest / 5))
    tick = next(factor * power for factor in (1, 2, 2.5, 5, 10) if 5 * factor * power >= highest)
    count = math.ceil(highest * 1.08 / tick)
    ticks = [(round(100 * index / count, 2), f"{index * tick / 1e6:,g}") for index in range(count + 1)]
    return [_chart(side, ticks, count * tick, _MOST_BARS // len(sides)) for side in sides]


def _chart(side: Side, ticks: list[tuple[float, str]], top: float, most_bars: int) -> Chart:
    grid = side.times
    captured = {step.step for step in side.counted}
    lossy = {step.step for rank in grid.ranks for step in rank.steps if step.caveats and step.completeness == "lossy"}
    columns = groups(len(grid.steps), most_bars)
    every = -(-len(columns) // _MOST_LABELS)
    bars = []
    for index, group in enumerate(columns):
        numbers = set(grid.steps[group])
        kind = "lossy" if numbers & lossy else "captured" if numbers & captured else "watched"
        least, usual, most = map(float, np.nanpercentile(grid.values[:, group], [0, 50, 100]))
        spread = f", from {milliseconds(least)} to {milliseconds(most)}" * (least != most)
        bars.append(
            Bar(
                kind,
                round(100 * usual / top, 2),
                round(100 * least / top, 2),
                round(100 * most / top, 2),
                milliseconds(usual) if len(columns) <= most_bars // 7 else "",
                "" if index % every else str(grid.steps[group.start]),
                f"step {span(grid.steps, group)} ({kind}): {milliseconds(usual)} ms{spread}",
            )
        )
    return Chart(bars, ticks, columns[0].stop if columns else 0)
