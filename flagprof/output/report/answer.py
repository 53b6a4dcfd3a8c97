"""The top of the report: the answer, in a headline and a few large figures."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

from flagprof.analysis.diff.compare import Diff
from flagprof.analysis.diff.verdicts import Verdict
from flagprof.enums import StrEnum
from flagprof.model.categories import IDLE
from flagprof.model.verdicts import Completeness
from flagprof.output.causes import sentences
from flagprof.output.diff import MetricText, answer, metric_texts
from flagprof.output.report.lines import at_most
from flagprof.output.report.side import Side
from flagprof.output.text import capitalised, counted, milliseconds, number

_MOST_STRAGGLERS = 3
_MOST_PARTS = 3


class Alert(StrEnum):
    """What a report on one run can lead with, in place of the run's completeness."""

    STRAGGLER = "straggler"


@dataclass
class Tile:
    """One large figure."""

    label: str
    value: str
    note: str
    verdict: Verdict | None = None


@dataclass
class Answer:
    verdict: Verdict | Completeness | Alert
    """The word on the badge, which is also the CSS class that colours the section."""
    headline: str
    lines: list[str]
    tiles: list[Tile]


class _Overview(NamedTuple):
    headline: str
    tiles: list[Tile]


def of_diff(result: Diff, sides: list[Side]) -> Answer:
    tiles = [_metric_tile(metric, result.by_step) for metric in reversed(metric_texts(result))]
    lines = []
    for side in sides:
        if side.has_stragglers:
            lines += [f"In {side.title}: {line}" for line in _on_stragglers(side)]
    opening, *others = answer(result)
    if result.cause:
        opening = capitalised(opening)
    lossy = result.lossy_sides
    if not lossy:
        return Answer(result.verdict, opening, [*others, *lines], tiles)
    subject = f"the {lossy[0]} side is" if len(lossy) == 1 else "both sides are"
    return Answer(result.verdict, f"Cannot tell: {subject} lossy", [f"As recorded: {opening}.", *lines], tiles)


def _metric_tile(metric: MetricText, by_step: bool) -> Tile:
    extent = "a step" if by_step else "in all"
    note = f"{metric.base} → {metric.new}"
    if metric.percent is not None:
        note += f" ({metric.percent})"
    return Tile(f"{metric.label} {extent}", metric.change, note, metric.verdict)


def of_run(side: Side) -> Answer:
    if side.counted:
        headline, tiles = _of_captured_steps(side)
    elif side.run.has_data:
        headline, tiles = _of_totals(side)
    else:
        headline, tiles = _of_watched_steps(side)
    if side.parts:
        headline += f": {_largest_parts(side.parts)}"
    lines = []
    if side.completeness is Completeness.LOSSY:
        lines.append("The recording is lossy, so these figures may be too low. See Trust.")
    if side.has_stragglers:
        worst, *others = _on_stragglers(side)
        return Answer(Alert.STRAGGLER, worst, [*others, f"{headline}.", *lines], tiles)
    return Answer(side.completeness, headline, lines + _on_stragglers(side), tiles)


def _of_captured_steps(side: Side) -> _Overview:
    wall = _mean_tile("wall ms a step", [step.wall_ns or 0 for step in side.counted], milliseconds)
    count = _mean_tile(f"{side.profile.unit} a step", [side.count_in(step) or 0 for step in side.counted], number)
    tiles = [wall, count]
    if side.is_on_gpu:
        kernel_ns = fmean(step.kernel_ns or 0 for step in side.counted)
        idle_ns = side.parts.get(IDLE, 0)
        idle_share = idle_ns / sum(side.parts.values()) if side.parts else 0
        tiles.append(Tile("kernel ms a step", milliseconds(kernel_ns), "summed"))
        tiles.append(Tile("idle", f"{idle_share:.1%}", f"{milliseconds(idle_ns)} ms a step"))
    return _Overview(f"A step takes {wall.value} ms", tiles)


def _mean_tile(label: str, figures: list[int], write: Callable[[float], str]) -> Tile:
    least = write(min(figures))
    most = write(max(figures))
    note = "in every step" if least == most else f"from {least} to {most}"
    return Tile(label, write(fmean(figures)), note)


def _of_totals(side: Side) -> _Overview:
    """For a recording that marks no steps."""
    profile = side.profile
    noun = "kernel" if side.is_on_gpu else "operator"
    tiles = [
        Tile(profile.unit, f"{profile.calls:,}", counted(len(profile.rows), "name")),
        Tile("ms in all", milliseconds(profile.time_ns), "no steps are marked"),
    ]
    return _Overview(f"{milliseconds(profile.time_ns)} ms in {counted(profile.calls, noun)}", tiles)


def _of_watched_steps(side: Side) -> _Overview:
    """For a run that has step times and no counts."""
    grid = side.times
    median = milliseconds(float(np.nanmedian(grid.values)))
    longest_by_step_ns = np.nanmax(grid.values, axis=0)
    slowest_step = grid.steps[int(longest_by_step_ns.argmax())]
    tiles = [
        Tile("median host ms", median, counted(len(grid.steps), "step")),
        Tile("slowest host ms", milliseconds(float(longest_by_step_ns.max())), f"step {slowest_step}"),
    ]
    return _Overview(f"A step takes {median} ms on the host; no step has counts", tiles)


def _largest_parts(parts: dict[str, float]) -> str:
    total_ns = sum(parts.values())
    largest = list(parts)[:_MOST_PARTS]
    return ", ".join(f"{name} {parts[name] / total_ns:.0%}" for name in largest)


def _on_stragglers(side: Side) -> list[str]:
    """The answer of `flagprof ranks`, where the run has ranks to compare."""
    if side.comparison is None:
        return []
    return at_most(_MOST_STRAGGLERS, sentences(side.comparison), "flagprof ranks")
