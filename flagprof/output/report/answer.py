"""The top of the report: the answer, in a headline and a few large figures."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

import numpy as np

from flagprof.analysis.diff.compare import Diff
from flagprof.analysis.diff.verdicts import Verdict
from flagprof.analysis.roofline import selection
from flagprof.analysis.roofline.model import Roofline
from flagprof.enums import StrEnum
from flagprof.model.categories import IDLE
from flagprof.model.verdicts import Completeness
from flagprof.output.causes import sentences
from flagprof.output.diff import MetricText, answer, difference_text, metric_texts
from flagprof.output.explain import gain_text
from flagprof.output.report import doubts
from flagprof.output.report.lines import at_most
from flagprof.output.report.side import Side
from flagprof.output.text import capitalised, counted, milliseconds, number, shorten

_MOST_STRAGGLERS = 3
_MOST_PARTS = 3
_MOST_SETTINGS = 12
_LONGEST_KERNEL = 80


class Alert(StrEnum):
    """What a report on one run can lead with, in place of the run's completeness."""

    STRAGGLER = "straggler"
    SLOW_STAGE = "slow_stage"
    HELD_UP = "held_up"
    """Ranks wait for others for another cause, such as uneven work."""
    COUNTERS = "counters"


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
    doubts: list[str]
    settings: list[str] = field(default_factory=list)
    """In a diff: those that differ."""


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
    if lossy := result.lossy_sides:
        subject = f"the {lossy[0]} side is" if len(lossy) == 1 else "both sides are"
        opening, others = f"Cannot tell: {subject} lossy", [f"As recorded: {opening}."]
    settings = [difference_text(each.fit_to_share()) for each in result.differences]
    settings = at_most(_MOST_SETTINGS, settings, "flagprof diff")
    return Answer(result.verdict, opening, [*others, *lines], tiles, doubts.of_diff(result, sides), settings)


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
    explanation = side.inside.explanation
    if explanation and explanation.mfu is not None:
        tiles.append(Tile("MFU", f"{explanation.mfu:.1%}", f"of {explanation.utilisation.peak_tflops:g} TFLOP/s"))
    if side.counted and side.parts:
        headline += f": {_largest_parts(side.parts)}"
    if explanation and explanation.findings:
        headline += f". The first fix would gain {gain_text(explanation.findings[0]).replace('-', '')}"
    if side.has_stragglers:
        worst, *others = _on_stragglers(side)
        return Answer(Alert.STRAGGLER, worst, [*others, f"{headline}."], tiles, doubts.of_run(side))
    if side.comparison and side.comparison.names_a_cause:  # Or the waiting would lead, as communication.
        no_straggler, cause, *others = _on_stragglers(side)
        alert = Alert.HELD_UP if side.comparison.slow_stage is None else Alert.SLOW_STAGE
        return Answer(alert, cause, [*others, f"{no_straggler} {headline}."], tiles, doubts.of_run(side))
    return Answer(side.completeness, headline, _on_stragglers(side), tiles, doubts.of_run(side))


def of_counters(rooflines: list[Roofline]) -> Answer:
    if len(rooflines) == 1:
        return Answer(Alert.COUNTERS, _longest_kernel(rooflines[0]), [], [], [])
    lines = [f"In {name}: {_longest_kernel(each)}." for name, each in zip(("base", "new"), rooflines, strict=True)]
    return Answer(Alert.COUNTERS, "Counters have no steps, so there is no verdict", lines, [], [])


def _longest_kernel(roofline: Roofline) -> str:
    """In the figures of `flagprof roofline --by-kernel`."""
    longest = max(selection.by_kernel(roofline.points), key=lambda point: point.duration_ns or 0)
    if not longest.duration_ns:
        return f"{len(roofline.points):,} dispatches have counters, and none has a time"
    text = f"{shorten(longest.name, _LONGEST_KERNEL)} takes the most time, {milliseconds(longest.duration_ns)} ms"
    place = roofline.place(longest)
    if place.fraction_of_roof is None:
        return text
    return f"{text}, at {place.fraction_of_roof:.1%} of its {place.bound} roof"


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
    headline = f"{milliseconds(profile.time_ns)} ms in {counted(profile.calls, noun)}"
    explanation = side.inside.explanation
    if len(side.run.ranks) > 1:
        headline += f", summed over {len(side.run.ranks):,} recordings"
        if explanation:
            headline += f". The one that is drawn takes {milliseconds(explanation.wall_ns)} ms"
    elif explanation:
        headline += f", in a recording of {milliseconds(explanation.wall_ns)} ms"
    return _Overview(headline, tiles)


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
