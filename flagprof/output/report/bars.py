"""The breakdown and the waterfall. Places and widths are percentages of the track's width."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from flagprof.analysis.diff.compare import Diff
from flagprof.analysis.diff.metrics import MetricName
from flagprof.analysis.diff.verdicts import Verdict
from flagprof.output.diff_job import part_name
from flagprof.output.report.side import Side

_MOST_FALLS = 10
_NEGLIGIBLE_RATIO = 200
"""A change that is more than so many times smaller than the largest gets no bar of its own."""


@dataclass
class Share:
    """One part of a side's time."""

    name: str
    time_ns: float
    share: float
    """Its share of the side's own total, from 0 to 1."""
    width: float


@dataclass
class Fall:
    """One bar of the waterfall."""

    name: str
    delta_ns: float
    left: float
    width: float
    is_noise: bool
    """Whether it goes against the total by less than the total's noise."""


@dataclass
class Waterfall:
    falls: list[Fall]
    """The last is the total."""
    zero: float
    """The place of the line that marks no change."""
    of_wall: bool
    """True where the bars are parts of a step's wall time, and False where they are categories of the time in all."""
    verdict: Verdict
    """That of the time which the bars divide. They are red and green only where it is a change."""


class _Delta(NamedTuple):
    name: str
    time_ns: float


def breakdown(side: Side, all_sides: list[Side]) -> list[Share]:
    """One side's parts. All sides list theirs in one order, and are on one scale if they divide the same."""
    total_ns = sum(side.parts.values())
    track_ns = total_ns
    if all(other.basis is side.basis for other in all_sides):
        track_ns = max(sum(other.parts.values()) for other in all_sides)
    shares = []
    for name in dict.fromkeys(name for other in all_sides for name in other.parts):
        if name in side.parts:
            time_ns = side.parts[name]
            shares.append(Share(name, time_ns, share=time_ns / total_ns, width=round(100 * time_ns / track_ns, 3)))
    return shares


def waterfall(result: Diff, sides: list[Side]) -> Waterfall | None:
    """Each bar begins where the one before ends. None where no time changed."""
    deltas = _deltas(result, sides)
    if not deltas:
        return None
    deltas = _with_small_ones_merged(deltas)
    starts_ns = [0.0, *accumulate(delta.time_ns for delta in deltas)]
    lowest_ns = min(starts_ns)
    scale = 100 / (max(starts_ns) - lowest_ns)
    total_ns = starts_ns.pop()
    metric = result.metrics[MetricName.WALL_NS if result.breakdown else result.work_metric]

    def fall(delta: _Delta, start_ns: float) -> Fall:
        left_ns = min(start_ns, start_ns + delta.time_ns) - lowest_ns
        size_ns = abs(delta.time_ns)
        is_noise = delta.time_ns * total_ns < 0 and size_ns < (metric.noise or 0)
        return Fall(delta.name, delta.time_ns, round(left_ns * scale, 2), round(size_ns * scale, 2), is_noise)

    falls = [fall(delta, start_ns) for delta, start_ns in zip(deltas, starts_ns, strict=True)]
    falls.append(fall(_Delta("total", total_ns), start_ns=0))
    verdict = result.verdict if result.verdict is Verdict.INCONCLUSIVE else metric.verdict
    return Waterfall(falls, round(-lowest_ns * scale, 2), of_wall=bool(result.breakdown), verdict=verdict)


def _deltas(result: Diff, sides: list[Side]) -> list[_Delta]:
    """The parts that changed, the largest change first. Where there are no steps, categories stand in for them."""
    deltas_ns: defaultdict[str, float] = defaultdict(float)
    if result.breakdown:
        for part in result.breakdown:
            deltas_ns[part_name(part, result.cause)] += part.delta_ns
    else:
        base, new = sides
        for change in result.changes:
            for side, time_ns in ((base, -change.base_ns), (new, change.new_ns)):
                for category, share in side.category_shares(change.name).items():
                    deltas_ns[category] += share * time_ns
    deltas = [_Delta(name, time_ns) for name, time_ns in deltas_ns.items() if time_ns]
    return sorted(deltas, key=lambda delta: -abs(delta.time_ns))


def _with_small_ones_merged(deltas: list[_Delta]) -> list[_Delta]:
    largest_ns = abs(deltas[0].time_ns)
    large = [delta for delta in deltas[:_MOST_FALLS] if _NEGLIGIBLE_RATIO * abs(delta.time_ns) >= largest_ns]
    small = deltas[len(large) :]
    if len(small) < 2:
        return deltas
    return [*large, _Delta(f"{len(small)} more", sum(delta.time_ns for delta in small))]
