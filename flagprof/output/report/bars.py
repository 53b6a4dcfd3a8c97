"""The breakdown and the waterfall. Places and widths are percentages of the track's width."""

from __future__ import annotations

import zlib
from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate

from flagprof.analysis.diff.compare import Diff
from flagprof.model.categories import COMMUNICATION, COPIES, IDLE, OTHER, Rules, categorise
from flagprof.output.report.side import Side

_MOST_FALLS = 10
_COLOURS = {
    "gemm": "#3b6fd4",
    "attention": "#8a5cd0",
    "convolution": "#2b4a94",
    "elementwise": "#27a397",
    "norm": "#7fb84a",
    "softmax": "#d2679f",
    "optimizer": "#dcb432",
    "reduction": "#5cb6e4",
    "embedding": "#a8714a",
    "indexing": "#c9a27e",
    "layout": "#2f7d5b",
    "sort": "#b5a3e6",
    COMMUNICATION: "#e67e36",
    COPIES: "#c25450",
    OTHER: "#7d8796",
    IDLE: "#c3c9d2",
}


@dataclass
class Share:
    name: str
    time_ns: float
    share: float
    width: float
    """Of the longer side's total."""


@dataclass
class Fall:
    name: str
    delta_ns: float
    left: float
    width: float


@dataclass
class Waterfall:
    falls: list[Fall]
    """The last is the total."""
    zero: float
    of_wall: bool
    """Otherwise it is of the time in all, by category."""


def colour(part: str) -> str:
    return _COLOURS.get(part) or f"hsl({zlib.crc32(part.encode(errors='replace')) % 360} 50% 55%)"


def breakdown(sides: list[Side]) -> list[list[Share]]:
    """The sides list their parts in one order, and on one scale where both are means for a step."""
    parts = [side.parts for side in sides]
    totals = [sum(each.values()) for each in parts]
    alike = len({bool(side.counted) for side in sides}) == 1
    names = list(dict.fromkeys(name for each in parts for name in each))
    return [
        [
            Share(name, each[name], each[name] / total, round(100 * each[name] / (max(totals) if alike else total), 3))
            for name in names
            if name in each
        ]
        for each, total in zip(parts, totals, strict=True)
    ]


def waterfall(result: Diff, rules: Rules) -> Waterfall | None:
    deltas: defaultdict[str, float] = defaultdict(float, {part.part: part.delta_ns for part in result.breakdown})
    for change in () if result.breakdown else result.changes:
        deltas[categorise(change.name, rules)] += change.new_ns - change.base_ns
    moved = sorted(((name, ns) for name, ns in deltas.items() if ns), key=lambda each: -abs(each[1]))
    if not moved:
        return None
    count = min(sum(200 * abs(ns) >= abs(moved[0][1]) for _, ns in moved), _MOST_FALLS)
    if len(rest := moved[count:]) > 1:
        moved[count:] = [(f"{len(rest)} more", sum(ns for _, ns in rest))]
    levels = [0.0, *accumulate(ns for _, ns in moved)]
    low, scale = min(levels), 100 / (max(levels) - min(levels))

    def fall(name: str, start: float, delta: float) -> Fall:
        return Fall(name, delta, round((min(start, start + delta) - low) * scale, 2), round(abs(delta) * scale, 2))

    falls = [fall(name, start, ns) for (name, ns), start in zip(moved, levels, strict=False)]
    return Waterfall([*falls, fall("total", 0, levels[-1])], round(-low * scale, 2), bool(result.breakdown))
