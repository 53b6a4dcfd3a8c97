"""Choose among a roofline's points, and add them up."""

from __future__ import annotations

import re

from flagprof.analysis.roofline.model import Point, total
from flagprof.config.selection import Ranks, compact
from flagprof.errors import FlagprofError

_LONGEST_LISTING = 200
"""In characters, of the dispatches that a message lists."""


def with_dispatches(points: list[Point], dispatches: str, path: str) -> list[Point]:
    """`dispatches` is written like `31` or `0-7,56`."""
    present = {point.dispatch for point in points if point.dispatch is not None}
    wanted = set()
    for low, high in Ranks.spans_of(dispatches, "dispatch"):
        within = {number for number in present if low <= number <= high}
        if not within:
            absent = str(low) if low == high else f"{low}-{high}"
            raise FlagprofError(f"{path} has no dispatch {absent}. It has: {_listing(present)}.")
        wanted |= within
    return [point for point in points if point.dispatch in wanted]


def with_name(points: list[Point], pattern: str) -> list[Point]:
    """The points whose own name, or that of one of whose kernels, has this text or regular expression."""
    names = {name for point in points for name in (point.name, *point.kernels)}
    # A name that was pasted in is full of brackets, so it is tried as plain text first.
    matching = {name for name in names if pattern in name}
    if not matching:
        expression = _compile(pattern)
        matching = {name for name in names if expression.search(name)}
    if not matching:
        raise FlagprofError(f"No name in the selection matches --kernel {pattern}. Leave it out to list the names.")
    return [point for point in points if matching.intersection((point.name, *point.kernels))]


def by_kernel(points: list[Point]) -> list[Point]:
    """One point for each name. Its rates are ratios of sums."""
    groups: dict[str, list[Point]] = {}
    for point in points:
        groups.setdefault(point.name, []).append(point)
    return [_sum_of(group) for group in groups.values()]


def _sum_of(group: list[Point]) -> Point:
    first = group[0]
    return Point(
        name=first.name,
        duration_ns=total(each.duration_ns for each in group),
        flops_by_type={kind: total(each.flops_by_type.get(kind) for each in group) for kind in first.flops_by_type},
        traffic={level: total(each.traffic.get(level) for each in group) for level in first.traffic},
        flops=total(each.flops for each in group),
        calls=len(group),
        assumption=first.assumption,
    )


def _compile(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise FlagprofError(
            f"--kernel {pattern} is in no name, and is no regular expression ({error}). Give a part of a name."
        ) from None


def _listing(numbers: set[int]) -> str:
    text = compact(numbers)
    if len(text) < _LONGEST_LISTING:
        return text
    return f"{len(numbers)} from {min(numbers)} to {max(numbers)}, which --json lists"
