"""A roofline as a table and as JSON."""

from __future__ import annotations

from typing import Any

from flagprof.analysis.roofline.model import HbmDirection, Place, Point, Roofline
from flagprof.model.choices import MemoryLevel
from flagprof.output.text import Sheet, Style, Table, counted, milliseconds

_UNMEASURED = "not measured"


def basis(roofline: Roofline) -> str:
    if roofline.modelled:
        return "modelled from shapes, with measured times"
    return "measured by hardware counters"


def document(roofline: Roofline) -> dict[str, Any]:
    roofs = roofline.roofs
    return {
        "path": roofline.path,
        "device": roofline.device,
        "modelled": roofline.modelled,
        "mem_level": roofline.level,
        "roofs": {"source": roofs.source, "gflops": roofs.gflops, "gbps": roofs.gbps},
        "notes": roofline.notes,
        "points": [_point(roofline, point) for point in roofline.points],
    }


def show_roofline(page: Sheet, roofline: Roofline, top: int) -> None:
    page.line(f"{roofline.device or 'Unknown GPU'}: {basis(roofline)}", Style.BOLD)
    points = sorted(roofline.points, key=lambda point: point.duration_ns or 0, reverse=True)
    shown = points[:top] if top else points
    if any(point.flops is not None or point.traffic.get(roofline.level) is not None for point in points):
        _show_table(page, roofline, shown)
    else:
        page.line(f"FLOPs and {roofline.level} bytes are {_UNMEASURED}. This is what the files hold.")
        for point in shown:
            page.line()
            _show_counters(page, point)
    if len(shown) < len(points):
        page.line(f"  ... and {len(points) - len(shown)} more. --top 0 shows all.", Style.DIM)
    if roofline.notes:
        page.line()
    for note in roofline.notes:
        page.line(note, Style.DOUBTFUL)


def _show_table(page: Sheet, roofline: Roofline, points: list[Point]) -> None:
    page.line(f"Roofs: {roofline.roofs.source or 'none known'}")
    page.line()
    page.table(*point_table(roofline, points))


def point_table(roofline: Roofline, points: list[Point]) -> Table:
    header = [
        "calls" if points[0].dispatch is None else "dispatch",
        "ms",
        "FLOPs",
        f"{roofline.level} bytes",
        "FLOPs/byte",
        "TFLOP/s",
        "GB/s",
        "% of roof",
        "bound",
        "operator" if roofline.modelled else "kernel",
    ]
    return Table(header, [_row(roofline, point) for point in points])


def _show_counters(page: Sheet, point: Point) -> None:
    which = f"dispatch {point.dispatch}"
    if point.dispatch is None:
        which = counted(point.calls, "call")
    time = _UNMEASURED
    if point.duration_ns is not None:
        time = f"{milliseconds(point.duration_ns)} ms"
    page.line(f"{which}, {time}: {point.name}")
    if point.counters:
        rows = [[f"{value:,.4f}".rstrip("0").rstrip("."), name] for name, value in point.counters.items()]
        page.table(["value", "counter"], rows)


def _row(roofline: Roofline, point: Point) -> list[str]:
    place = roofline.place(point)
    name = point.name
    if point.shapes:
        name = f"{name.removeprefix('aten::')} {point.shapes}"
    return [
        str(point.calls if point.dispatch is None else point.dispatch),
        _UNMEASURED if point.duration_ns is None else milliseconds(point.duration_ns),
        _count(point.flops),
        _count(point.traffic.get(roofline.level)),
        _figure(place.intensity),
        _figure(place.gflops, scale=1e-3),
        _figure(place.gbps),
        _figure(place.fraction_of_roof, scale=100),
        _bound(place),
        name,
    ]


def _count(value: int | None) -> str:
    return _UNMEASURED if value is None else f"{value:,}"


def _figure(value: float | None, scale: float = 1) -> str:
    if value is None:
        return "-"
    scaled = value * scale
    if 0 < scaled < 1:
        return f"{scaled:,.3f}"
    return f"{scaled:,.1f}"


def _bound(place: Place) -> str:
    if place.above_roof:
        return "ABOVE ROOF"
    return place.bound or "-"


def _point(roofline: Roofline, point: Point) -> dict[str, Any]:
    place = roofline.place(point)
    return {
        "dispatch": point.dispatch,
        "name": point.name,
        "modelled": roofline.modelled,
        "calls": point.calls,
        "duration_ns": point.duration_ns,
        "flops": point.flops,
        "hbm_bytes": point.traffic.get(MemoryLevel.HBM),
        "l2_bytes": point.traffic.get(MemoryLevel.L2),
        "l1_bytes": point.traffic.get(MemoryLevel.L1),
        "lds_bytes": point.traffic.get(MemoryLevel.LDS),
        "hbm_read_bytes": point.traffic.get(HbmDirection.READ),
        "hbm_write_bytes": point.traffic.get(HbmDirection.WRITE),
        "intensity": place.intensity,
        "gflops": place.gflops,
        "gbps": place.gbps,
        "fraction_of_roof": place.fraction_of_roof,
        "bound": place.bound,
        "above_roof": place.above_roof,
        "flops_by_type": point.flops_by_type,
        "shapes": point.shapes,
        "kernels": point.kernels,
        "assumption": point.assumption,
        "source": point.source,
        # Where the formulas have used the counters, listing them would only multiply the output's size.
        "counters": point.counters if point.flops is None else {},
    }
