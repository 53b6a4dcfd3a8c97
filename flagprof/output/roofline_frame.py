"""What the picture of a roofline and the report's plot share: the roofs to draw, and the axes' limits."""

from __future__ import annotations

from typing import NamedTuple

from flagprof.analysis.roofline.model import Arithmetic, Point, Roofline

SERIES_COLOURS = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8a5cd0", "#8c6d31"
_ROOFS_WITHOUT_POINTS = {Arithmetic.ANY, Arithmetic.MATRIX_BF16, Arithmetic.VECTOR_FP32}
"""Those that are drawn where no point has one."""


class Frame(NamedTuple):
    """The limits of logarithmic axes: FLOPs for each byte across, and TFLOP/s up."""

    left: float
    right: float
    bottom: float
    top: float

    @classmethod
    def around(cls, roofline: Roofline) -> Frame:
        """Take in every point, every roof and the ridges where roofs meet, with a margin."""
        peaks = list(compute_roofs(roofline))
        tbps = memory_slope(roofline)
        intensities, tflops = coordinates(roofline, roofline.drawable)
        if tbps:
            intensities += [peak / tbps for peak in peaks]
        least = min(intensities, default=1.0)
        most = max(intensities, default=1.0)
        left = min(least / 3, most / 30)
        right = most * (most / left) ** 0.4  # Room for the roofs' labels, clear of every point.

        tflops += peaks
        if tbps:
            tflops.append(tbps * left * 2)
        lowest = min(tflops, default=1.0)
        highest = max(tflops, default=1.0)
        return cls(left, right, bottom=min(lowest / 2, highest / 20), top=highest * 2)


def compute_roofs(roofline: Roofline) -> dict[float, list[str]]:
    """The peaks to draw, in TFLOP/s, each with the names of the types that share it."""
    roofs = roofline.roofs
    limits = {roofs.peak_for(point.dominant_type) for point in roofline.drawable}
    kinds = {kind for kind in limits if kind}
    if not kinds:
        kinds = _ROOFS_WITHOUT_POINTS.intersection(roofs.gflops)
    peaks: dict[float, list[str]] = {}
    for kind in sorted(kinds):
        peaks.setdefault(roofs.gflops[kind] / 1000, []).append(kind.replace("_", " "))
    return peaks


def memory_slope(roofline: Roofline) -> float:
    """The memory's roof in TB/s, or 0 where it is not known."""
    return roofline.roofs.gbps.get(roofline.level, 0) / 1000


def coordinates(roofline: Roofline, points: list[Point]) -> tuple[list[float], list[float]]:
    """The points' FLOPs for each byte, and their TFLOP/s."""
    places = [roofline.place(point) for point in points]
    return [place.intensity or 0 for place in places], [(place.gflops or 0) / 1000 for place in places]
