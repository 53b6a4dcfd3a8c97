"""A roofline as a picture. No window is opened, and names are never read as formulas."""

from __future__ import annotations

import io
import math
import textwrap
import warnings
from dataclasses import dataclass
from typing import NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, NullFormatter

from flagprof.analysis.roofline.model import Point, Roofline
from flagprof.enums import StrEnum
from flagprof.errors import FlagprofError, printable
from flagprof.model.choices import MemoryLevel
from flagprof.output.roofline import basis
from flagprof.output.roofline_frame import SERIES_COLOURS, Frame, compute_roofs, coordinates, memory_slope
from flagprof.output.text import shorten


class PictureFormat(StrEnum):
    PDF = "pdf"
    PNG = "png"
    SVG = "svg"


_VARYING_METADATA = {PictureFormat.PDF: "CreationDate", PictureFormat.PNG: "Software", PictureFormat.SVG: "Date"}
"""The field that is left out of each format, so that equal data gives equal files."""
_MARKERS = "osD^vP<>"
_INK = "#333333"
_MOST_VECTOR_POINTS = 2000
"""Beyond this many points a series is drawn as pixels, which keeps a PDF or SVG small."""
_CROWDED_RATIO = 1.6
"""A roof that is closer than this to the one above has its label beneath it."""
_NOTES_SHOWN = 8
_NOTE_COLUMNS = 115


@dataclass(frozen=True)
class _Style:
    marker: str
    size: float
    fill: str
    edge: str
    layer: float
    """A higher one is drawn over a lower one."""


_REST = _Style("o", size=5, fill="#999999", edge="white", layer=3)
_ABOVE_ROOF = _Style("o", size=14, fill="none", edge="#d00000", layer=6)


class _LegendRow(NamedTuple):
    symbol: Line2D
    text: str
    colour: str = "black"


def plot(roofline: Roofline, picture_format: str) -> bytes:
    try:
        left_out = _VARYING_METADATA[PictureFormat(picture_format)]
    except ValueError:
        raise FlagprofError(
            f"A roofline cannot be drawn as {picture_format!r}. End the name in .pdf, .png or .svg."
        ) from None
    buffer = io.BytesIO()
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()  # The user's own settings may send text through TeX.
        matplotlib.rcParams.update(
            {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "0", "pdf.fonttype": 42, "font.size": 9}
        )
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = _figure(roofline)
        figure.savefig(buffer, format=picture_format, dpi=150, bbox_inches="tight", metadata={left_out: None})
    return buffer.getvalue()


def _figure(roofline: Roofline) -> Figure:
    figure = Figure(figsize=(9, 5))
    axes = figure.add_subplot(xscale="log", yscale="log")
    points = roofline.drawable
    peaks = compute_roofs(roofline)
    tbps = memory_slope(roofline)
    frame = Frame.around(roofline)
    axes.set(xlim=(frame.left, frame.right), ylim=(frame.bottom, frame.top))
    _label_axes(axes, roofline.level)
    _draw_compute_roofs(axes, peaks, tbps)
    if tbps:
        _draw_memory_roof(axes, list(peaks), tbps, roofline.level)
    rows = _draw_points(axes, roofline, points)
    axes.set_title(printable(f"{shorten(roofline.device or 'Unknown GPU', 50)}: {basis(roofline)}"), loc="left")
    if not points:
        axes.text(0.5, 0.2, "No point can be drawn", transform=axes.transAxes, ha="center", color=_INK)
    _draw_legend(axes, rows + _note_rows(roofline, points))
    return figure


def _label_axes(axes: Axes, level: MemoryLevel) -> None:
    axes.set(xlabel=f"Arithmetic intensity (FLOPs per {level} byte)", ylabel="TFLOP/s")
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
        axis.set_minor_formatter(NullFormatter())
    axes.grid(color="#e6e6e6", linewidth=0.6)
    axes.set_axisbelow(True)


def _draw_compute_roofs(axes: Axes, peaks: dict[float, list[str]], tbps: float) -> None:
    left, right = axes.get_xlim()
    peak_above = math.inf
    for peak, kinds in sorted(peaks.items(), reverse=True):
        start = peak / tbps if tbps else left
        axes.plot([start, right], [peak, peak], color=_INK, linewidth=1.4)
        label = f"{', '.join(kinds)}: {peak:,.4g} TFLOP/s"
        offset = (-4, -10) if peak_above / peak < _CROWDED_RATIO else (-4, 4)
        axes.annotate(label, (right, peak), offset, textcoords="offset points", ha="right", color=_INK)
        peak_above = peak


def _draw_memory_roof(axes: Axes, peaks: list[float], tbps: float, level: MemoryLevel) -> None:
    left, right = axes.get_xlim()
    bottom, _ = axes.get_ylim()
    end = max(peaks) / tbps if peaks else right
    axes.plot([left, end], [tbps * left, tbps * end], color=_INK, linewidth=1.4)
    # The label lies along the line, at the middle of its visible part.
    middle = math.sqrt(max(left, bottom / tbps) * end)
    (x0, y0), (x1, y1) = axes.transData.transform([(middle, tbps * middle), (2 * middle, 2 * tbps * middle)])
    angle = math.degrees(math.atan2(y1 - y0, x1 - x0))
    label = f"{level}: {tbps * 1000:,.0f} GB/s"
    text = axes.annotate(label, (middle, tbps * middle), (-4, 5), textcoords="offset points", ha="center")
    text.set(rotation=angle, rotation_mode="anchor", color=_INK)


def _draw_points(axes: Axes, roofline: Roofline, points: list[Point]) -> list[_LegendRow]:
    """The series that take the most time get a colour each."""
    rows = []
    rest = []
    for index, (name, series) in enumerate(_series(points)):
        if index < len(SERIES_COLOURS):
            style = _Style(_MARKERS[index], size=8, fill=SERIES_COLOURS[index], edge="white", layer=5 - index / 10)
            rows.append(_LegendRow(_draw(axes, roofline, series, style), _label(roofline, printable(name), series)))
        else:
            rest += series
    if rest:
        rows.append(_LegendRow(_draw(axes, roofline, rest, _REST), f"{len(rest)} more"))
    if above := [point for point in points if roofline.place(point).above_roof]:
        rows.append(_LegendRow(_draw(axes, roofline, above, _ABOVE_ROOF), "above its roof"))
    return rows


def _series(points: list[Point]) -> list[tuple[str, list[Point]]]:
    """The points by name, the longest first. Where there are colours enough, each dispatch is its own series."""
    by_name: dict[str, list[Point]] = {}
    for point in points:
        name = f"{point.name} {point.shapes or ''}"
        if point.dispatch is not None and len(points) <= len(SERIES_COLOURS):
            name = f"dispatch {point.dispatch}: {name}"
        by_name.setdefault(name.rstrip(), []).append(point)
    time_ns = {name: sum(point.duration_ns or 0 for point in series) for name, series in by_name.items()}
    return [(name, by_name[name]) for name in sorted(by_name, key=lambda name: time_ns[name], reverse=True)]


def _draw(axes: Axes, roofline: Roofline, points: list[Point], style: _Style) -> Line2D:
    intensities, tflops = coordinates(roofline, points)
    (line,) = axes.plot(
        intensities,
        tflops,
        style.marker,
        markersize=style.size,
        markerfacecolor=style.fill,
        markeredgecolor=style.edge,
        zorder=style.layer,
        rasterized=len(points) > _MOST_VECTOR_POINTS,
    )
    return line


def _label(roofline: Roofline, name: str, series: list[Point]) -> str:
    if len(series) > 1:
        return f"{shorten(name, 80)}  ({len(series)} dispatches)"
    place = roofline.place(series[0])
    figures = f"{place.intensity:,.4g} FLOPs/byte, {(place.gflops or 0) / 1000:,.4g} TFLOP/s"
    if place.fraction_of_roof is not None:
        figures += f", {place.fraction_of_roof:.0%} of its roof"
    return f"{shorten(name, 60)}  ({figures})"


def _note_rows(roofline: Roofline, drawn: list[Point]) -> list[_LegendRow]:
    """The notes are rows of the legend, so that they follow it whatever its height."""
    notes = [f"Roofs: {roofline.roofs.source or 'none known'}.", *roofline.notes[:_NOTES_SHOWN]]
    if hidden := len(roofline.points) - len(drawn):
        notes.append(f"Not drawn: {hidden} of {len(roofline.points)}, with FLOPs, bytes or time zero or not measured.")
    lines = [line for note in notes for line in textwrap.wrap(printable(note), _NOTE_COLUMNS, max_lines=3)]
    return [_LegendRow(Line2D([], [], linestyle=""), line, "#666666") for line in lines]


def _draw_legend(axes: Axes, rows: list[_LegendRow]) -> None:
    legend = axes.legend(
        [row.symbol for row in rows],
        ["-"] * len(rows),  # Matplotlib drops a label that begins with an underscore, as mangled names do.
        loc="upper left",
        bbox_to_anchor=(-0.02, -0.11),
        frameon=False,
        fontsize=8,
    )
    for text, row in zip(legend.get_texts(), rows, strict=True):
        text.set(text=row.text, color=row.colour)
