"""The top of the report: the answer, and how far it can be trusted."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import fmean

import numpy as np

from flagprof.analysis.diff.compare import Diff
from flagprof.config.selection import compact
from flagprof.model.categories import IDLE
from flagprof.model.verdicts import Caveat
from flagprof.output.diff import headline, metric_rows
from flagprof.output.ranks import sentences
from flagprof.output.report.side import Side
from flagprof.output.steps import warnings
from flagprof.output.text import counted, milliseconds, number, shorten

_MOST_STRAGGLERS = 3
_MOST_PROBLEMS = 12
_LONGEST_LINE = 600


@dataclass
class Tile:
    label: str
    value: str
    note: str = ""
    verdict: str = ""


@dataclass
class Answer:
    verdict: str
    headline: str
    lines: list[str]
    tiles: list[Tile]


@dataclass
class Trust:
    facts: list[tuple[str, str]]
    problems: list[str]
    checks: list[str]


def of_diff(result: Diff, sides: list[Side]) -> Answer:
    tiles = [
        Tile(
            f"{label} {'a step' if result.by_step else 'in all'}",
            change,
            f"{base} → {new}" + f" ({percent})" * (percent != "-"),
            verdict,
        )
        for label, base, new, change, percent, _, verdict in reversed(metric_rows(result)[1])
    ]
    lines = []
    for side in sides:
        if side.comparison and side.comparison.stragglers:
            lines += [f"In {side.title}: {line}" for line in _stragglers(side)]
    text = headline(result).removeprefix(f"{result.verdict}: ")
    if lossy := [name for name, level in result.completeness.items() if level == "lossy"]:
        lines.insert(0, f"As recorded: {text}.")
        text = f"Cannot tell: {'both sides are' if lossy[1:] else f'the {lossy[0]} side is'} lossy"
    return Answer(result.verdict, text, lines, tiles)


def of_run(side: Side) -> Answer:
    profile, parts = side.profile, side.parts
    total = sum(parts.values())
    largest = ", ".join(f"{name} {ns / total:.0%}" for name, ns in list(parts.items())[:3])
    on_gpu = profile.unit == "kernels"
    if side.counted:
        walls = [step.wall_ns or 0 for step in side.counted]
        text = f"A step takes {milliseconds(fmean(walls))} ms"
        counts = [(step.kernels if on_gpu else step.operators) or 0 for step in side.counted]
        tiles = [
            Tile("wall ms a step", milliseconds(fmean(walls)), _range(*map(milliseconds, (min(walls), max(walls))))),
            Tile(f"{profile.unit} a step", number(fmean(counts)), _range(*map(number, (min(counts), max(counts))))),
        ]
        if on_gpu:
            idle = parts.get(IDLE, 0)
            tiles += [
                Tile("kernel ms a step", milliseconds(fmean(step.kernel_ns or 0 for step in side.counted)), "summed"),
                Tile("idle", f"{idle / (total or 1):.1%}", f"{milliseconds(idle)} ms a step"),
            ]
    elif side.run.has_data:
        text = f"{milliseconds(profile.time_ns)} ms in {counted(profile.calls, profile.unit.removesuffix('s'))}"
        tiles = [
            Tile(profile.unit, f"{profile.calls:,}", counted(len(profile.rows), "name")),
            Tile("ms in all", milliseconds(profile.time_ns), "no steps are marked"),
        ]
    else:
        times = side.times.values
        usual = milliseconds(float(np.nanmedian(times)))
        text = f"A step takes {usual} ms on the host; no step has counts"
        slowest = side.times.steps[int(np.nanmax(times, axis=0).argmax())]
        tiles = [
            Tile("median host ms", usual, counted(len(side.times.steps), "step")),
            Tile("slowest host ms", milliseconds(float(np.nanmax(times))), f"step {slowest}"),
        ]
    text += f": {largest}" * bool(largest)
    lines = ["The recording is lossy, so these figures may be too low. See Trust."] * (side.completeness == "lossy")
    if side.comparison and side.comparison.stragglers:
        first, *others = _stragglers(side)
        return Answer("straggler", first, [*others, f"{text}.", *lines], tiles)
    return Answer(side.completeness, text, lines + _stragglers(side), tiles)


def trust(side: Side) -> Trust:
    run = side.run
    levels = [rank.completeness if rank.kernels is not None else "without counts" for rank in run.ranks]
    captured = {step.step for step in side.counted}
    facts = {
        "Run": run.run_id,
        "Ranks": ", ".join(f"{levels.count(level):,} {level}" for level in dict.fromkeys(levels)),
        "Captured steps": compact(captured) or "none",
        "Steps without counts": compact(set(side.times.steps) - captured),
        "Device": ", ".join(dict.fromkeys(rank.device for rank in run.ranks if rank.device)),
        "Format": ", ".join(dict.fromkeys(rank.format for rank in run.ranks if rank.format)),
        "In no step": f"{side.profile.unassigned_calls:,} {side.profile.unit}" if captured else "",
        "Counted": "operators, as there is no GPU activity" if run.has_data and side.profile.unit != "kernels" else "",
    }
    problems = [*_caveats(side), *warnings(run), *(side.comparison.warnings if side.comparison else ())]
    return Trust(
        [(name, shorten(value, 200)) for name, value in facts.items() if value],
        _first(problems, _MOST_PROBLEMS, "`flagprof steps --top 0`"),
        [f"{result}: {check}" for check, result in run.check_results.items()],
    )


def _caveats(side: Side) -> list[str]:
    """The worst first. Ranks that have the same caveat share a line."""
    where: dict[Caveat, tuple[set[int], set[int]]] = {}
    for rank in side.run.ranks:
        for caveat in rank.all_caveats:
            where.setdefault(caveat, (set(), set()))[0].update([] if rank.rank is None else [rank.rank])
        for step in rank.steps:
            for caveat in step.caveats:
                where[caveat][1].add(step.step)
    lines = []
    for caveat in sorted(where, key=lambda each: -each.level):
        named = zip(("rank", "step"), where[caveat], strict=True)
        place = ", ".join(f"{noun} {shorten(compact(numbers), 80)}" for noun, numbers in named if numbers)
        line = f"{place}: {caveat.reason}." if place else f"{caveat.reason}."
        lines.append(line[0].upper() + line[1:])
    return lines


def _stragglers(side: Side) -> list[str]:
    return _first(sentences(side.comparison), _MOST_STRAGGLERS, "`flagprof ranks`") if side.comparison else []


def _first(lines: list[str], most: int, command: str) -> list[str]:
    rest = [f"There are {len(lines) - most:,} more, which {command} lists."] * (len(lines) > most)
    return [shorten(line, _LONGEST_LINE) for line in lines[:most]] + rest


def _range(least: str, most: str) -> str:
    return "in every step" if least == most else f"from {least} to {most}"
