"""The roofline as a plot of the page's own elements. Places are percentages of the plot, from the left and the top."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from flagprof.analysis.roofline import selection
from flagprof.analysis.roofline.model import Point, Roofline
from flagprof.output.report.sheet import Tabular, Transcript
from flagprof.output.roofline import basis, point_table, show_roofline
from flagprof.output.roofline_frame import SERIES_COLOURS, Frame, compute_roofs, coordinates, memory_slope
from flagprof.output.text import milliseconds, shorten

_MOST_POINTS = 800
"""On a page."""
_MOST_COUNTER_LISTS = 20
_LONGEST_NAME = 160
_MOST_KEYS = 6
_MOST_TICKS = 5
_SHAPES = 7
"""As many as styles/roofline.css has. It shares no factor with the number of colours, so that 56 markers differ."""
_LEAST_ROOM_FOR_A_LABEL = 6
"""A roof closer than this to the one above it is named only beneath the plot."""


class Marker(NamedTuple):
    shape: int
    colour: str


class Tick(NamedTuple):
    place: float
    label: str


class Roof(NamedTuple):
    x1: float
    y1: float
    x2: float
    y2: float
    label: str
    has_room: bool = False


@dataclass
class Dot:
    """One point, with its row of the table."""

    marker: Marker
    place: tuple[float, float] | None
    """None for a point that cannot be drawn."""
    is_above_roof: bool
    description: str
    kernels: list[str]


class Key(NamedTuple):
    """An entry of the legend: all the points of one kernel, or of one operator with its shapes."""

    marker: Marker
    name: str
    time: str
    percent_of_roof: float | None


@dataclass
class Plot:
    title: str
    level: str
    legend: list[Key]
    dots: list[Dot]
    table: Tabular
    """A row for each of the dots."""
    across: list[Tick]
    up: list[Tick]
    roofs: list[Roof]
    memory_roof: Roof | None
    notes: list[str] = field(default_factory=list)


def plots(rooflines: list[Roofline | None]) -> list[Plot | None]:
    """All have the same axes, and the same marker for the same thing. None where there is no point to draw."""
    fitted = [_fitted(each, _MOST_POINTS // len(rooflines)) if each and each.drawable else None for each in rooflines]
    drawn = [each for each in fitted if each]
    if not drawn:
        return [None for _ in rooflines]
    frames = [Frame.around(each) for each in drawn]
    lefts, rights, bottoms, tops = zip(*frames, strict=True)
    frame = Frame(min(lefts), max(rights), min(bottoms), max(tops))
    times_ns: Counter[str] = Counter()
    for roofline in drawn:
        for point in roofline.points:
            times_ns[_identity(point)] += point.duration_ns or 0
    markers = {
        name: Marker(index % _SHAPES, SERIES_COLOURS[index % len(SERIES_COLOURS)])
        for index, (name, _) in enumerate(times_ns.most_common())
    }
    return [_plot(each, frame, markers) if each else None for each in fitted]


def as_text(roofline: Roofline) -> Transcript:
    """For counters that give no point to draw."""
    sheet = Transcript()
    show_roofline(sheet, roofline, _MOST_COUNTER_LISTS)
    return sheet


def _identity(point: Point) -> str:
    return f"{point.name} {point.shapes or ''}"


def _fitted(roofline: Roofline, most: int) -> Roofline:
    """With at most so many points, the longest first."""
    points = roofline.points
    notes = list(roofline.notes)
    if len(points) > most and not roofline.modelled:
        notes.append(f"The {len(points):,} dispatches are summed by kernel. `flagprof roofline --top 0` lists each.")
        points = selection.by_kernel(points)
    if len(points) > most:
        notes.append(f"These are the longest {most} of {len(points):,}. `flagprof roofline --top 0` lists all.")
    points = sorted(points, key=lambda point: -(point.duration_ns or 0))[:most]
    return replace(roofline, points=points, notes=notes)


def _plot(roofline: Roofline, frame: Frame, markers: dict[str, Marker]) -> Plot:
    header, rows = point_table(roofline, roofline.points)
    drawable = {id(point) for point in roofline.drawable}
    dots = []
    for point, row in zip(roofline.points, rows, strict=True):
        row[-1] = shorten(row[-1], _LONGEST_NAME)
        (intensity,), (tflops,) = coordinates(roofline, [point])
        dots.append(
            Dot(
                marker=markers[_identity(point)],
                place=(_x(frame, intensity), _y(frame, tflops)) if id(point) in drawable else None,
                is_above_roof=roofline.place(point).above_roof,
                description=_description(dict(zip(header, row, strict=True)), name=row[-1]),
                kernels=point.kernels or [point.name],
            )
        )
    notes = [f"Roofs: {roofline.roofs.source or 'none known'}.", *roofline.notes]
    if hidden := len(dots) - len(drawable):
        notes.append(f"Not drawn: {hidden} of {len(dots)}, with FLOPs, bytes or time zero or not measured.")
    table = Tabular.of(header, rows)
    table.kinds[-1] = "name"
    return Plot(
        title=f"{roofline.device or 'Unknown GPU'}: {basis(roofline)}",
        level=roofline.level,
        legend=_legend(roofline, markers),
        dots=dots,
        table=table,
        across=[Tick(_x(frame, value), _short(value)) for value in _round_values(frame.left, frame.right)],
        up=[Tick(_y(frame, value), _short(value)) for value in _round_values(frame.bottom, frame.top)],
        roofs=_compute_roofs(roofline, frame),
        memory_roof=_memory_roof(roofline, frame),
        notes=notes,
    )


def _legend(roofline: Roofline, markers: dict[str, Marker]) -> list[Key]:
    """Those that take the most time, in the figures of `--by-kernel`."""
    sums = replace(roofline, points=roofline.points if roofline.modelled else selection.by_kernel(roofline.points))
    keys = []
    for point in sorted(sums.drawable, key=lambda point: -(point.duration_ns or 0))[:_MOST_KEYS]:
        fraction = roofline.place(point).fraction_of_roof
        name = shorten(_identity(point).removeprefix("aten::"), _LONGEST_NAME)
        percent = None if fraction is None else round(100 * fraction, 1)
        keys.append(Key(markers[_identity(point)], name, milliseconds(point.duration_ns), percent))
    return keys


def _description(cells: dict[str, str], name: str) -> str:
    """In the figures of the point's row."""
    which = f"dispatch {cells['dispatch']}" if "dispatch" in cells else f"{cells['calls']} call(s)"
    text = f"{name}, {which}: {cells['ms']} ms, {cells['FLOPs/byte']} FLOPs/byte, {cells['TFLOP/s']} TFLOP/s"
    if cells["% of roof"] != "-":
        text += f", {cells['% of roof']}% of its roof ({cells['bound']})"
    return text


def _compute_roofs(roofline: Roofline, frame: Frame) -> list[Roof]:
    tbps = memory_slope(roofline)
    roofs = []
    labelled_y = -math.inf
    for peak, kinds in sorted(compute_roofs(roofline).items(), reverse=True):
        y = _y(frame, peak)
        has_room = y - labelled_y >= _LEAST_ROOM_FOR_A_LABEL
        if has_room:
            labelled_y = y
        start = _x(frame, peak / tbps) if tbps else 0
        roofs.append(Roof(start, y, 100, y, f"{', '.join(kinds)}: {peak:,.4g} TFLOP/s", has_room))
    return roofs


def _memory_roof(roofline: Roofline, frame: Frame) -> Roof | None:
    tbps = memory_slope(roofline)
    if not tbps:
        return None
    end = max(compute_roofs(roofline), default=frame.right * tbps) / tbps
    label = f"{roofline.level}: {tbps * 1000:,.0f} GB/s"
    return Roof(0, _y(frame, tbps * frame.left), _x(frame, end), _y(frame, tbps * end), label)


def _x(frame: Frame, intensity: float) -> float:
    return round(100 * math.log(intensity / frame.left) / math.log(frame.right / frame.left), 2)


def _y(frame: Frame, tflops: float) -> float:
    return round(100 * math.log(frame.top / tflops) / math.log(frame.top / frame.bottom), 2)


def _round_values(least: float, most: float) -> list[float]:
    """Powers of ten, and on a short axis three times each too."""
    powers = range(math.floor(math.log10(least)), math.ceil(math.log10(most)))
    factors = (1,) if len(powers) > 3 else (1, 3)
    values = [factor * 10.0**power for power in powers for factor in factors if least <= factor * 10.0**power <= most]
    return values[:: math.ceil(len(values) / _MOST_TICKS) or 1]


def _short(value: float) -> str:
    return f"{value:,g}" if 1e-3 <= value < 1e5 else f"{value:.0e}"
