"""Points, roofs, and where the one lies under the other. None always means not measured."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from flagprof.enums import StrEnum
from flagprof.model.choices import MemoryLevel


class Arithmetic(StrEnum):
    """A unit of the GPU and the number type that it works on. Each has its own peak."""

    VECTOR_FP16 = "vector_fp16"
    VECTOR_FP32 = "vector_fp32"
    VECTOR_FP64 = "vector_fp64"
    MATRIX_FP6 = "matrix_fp6"
    MATRIX_FP8 = "matrix_fp8"
    MATRIX_FP16 = "matrix_fp16"
    MATRIX_BF16 = "matrix_bf16"
    MATRIX_TF32 = "matrix_tf32"
    MATRIX_FP32 = "matrix_fp32"
    MATRIX_FP64 = "matrix_fp64"
    ANY = "given"
    """Stands for all the others in a peak that the user gave."""

    @property
    def number_type(self) -> str:
        return self.value.rpartition("_")[2]


class HbmDirection(StrEnum):
    READ = "HBM_read"
    WRITE = "HBM_write"


class Bound(StrEnum):
    """The roof that a point is closer to."""

    MEMORY = "memory"
    COMPUTE = "compute"


Traffic = MemoryLevel | HbmDirection
"""What a count of bytes is of."""

_WITHOUT_MATRIX_UNIT = {Arithmetic.MATRIX_FP32: Arithmetic.VECTOR_FP32, Arithmetic.MATRIX_FP64: Arithmetic.VECTOR_FP64}


@dataclass
class Point:
    """One dispatch, or the sums over `calls` of them."""

    name: str
    duration_ns: int | None
    flops_by_type: dict[Arithmetic, int | None]
    traffic: dict[Traffic, int | None]
    """In bytes."""
    flops: int | None
    dispatch: int | None = None
    calls: int = 1
    source: str | None = None
    shapes: str | None = None
    kernels: list[str] = field(default_factory=list)
    """Of an operator: those that it launched."""
    assumption: str | None = None
    counters: dict[str, float] = field(default_factory=dict)

    @property
    def dominant_type(self) -> Arithmetic | None:
        """The one with the most FLOPs."""
        counted = {kind: flops for kind, flops in self.flops_by_type.items() if flops}
        return max(counted, key=lambda kind: counted[kind], default=None)


@dataclass
class Roofs:
    source: str = ""
    """Where they come from, for the user to read. Empty where none is known."""
    gflops: dict[Arithmetic, float] = field(default_factory=dict)
    gbps: dict[MemoryLevel, float] = field(default_factory=dict)
    benchmarked: bool = False
    """Whether they were measured, and so are a little below what the GPU can do."""

    def peak_for(self, kind: Arithmetic | None) -> Arithmetic | None:
        """The key of `gflops` that limits such work. A GPU with no matrix unit for a type uses its vector unit."""
        if kind is None:
            return None
        for candidate in (Arithmetic.ANY, kind, _WITHOUT_MATRIX_UNIT.get(kind)):
            if candidate in self.gflops:
                return candidate
        return None


@dataclass
class Place:
    """Where a point lies under the roofs."""

    intensity: float | None
    """FLOPs for each byte."""
    gflops: float | None
    gbps: float | None
    fraction_of_roof: float | None
    bound: Bound | None
    """Set where both roofs are known, as `fraction_of_roof` is."""
    above_roof: bool


@dataclass
class Roofline:
    path: str
    modelled: bool
    """From shapes, and not from counters."""
    device: str | None
    roofs: Roofs
    points: list[Point]
    level: MemoryLevel = MemoryLevel.HBM
    notes: list[str] = field(default_factory=list)

    def place(self, point: Point) -> Place:
        moved_bytes = point.traffic.get(self.level)
        gflops = _ratio(point.flops, point.duration_ns)
        gbps = _ratio(moved_bytes, point.duration_ns)
        of_memory = _ratio(gbps, self.roofs.gbps.get(self.level))
        of_compute = self._fraction_of_compute_roof(point, gflops)
        place = Place(
            intensity=_ratio(point.flops, moved_bytes),
            gflops=gflops,
            gbps=gbps,
            fraction_of_roof=None,
            bound=None,
            above_roof=any(fraction is not None and fraction > 1 for fraction in (of_memory, of_compute)),
        )
        if of_memory is not None and of_compute is not None:
            place.fraction_of_roof = max(of_memory, of_compute)
            place.bound = Bound.COMPUTE if of_compute > of_memory else Bound.MEMORY
        return place

    @property
    def drawable(self) -> list[Point]:
        """The points that have a place on logarithmic axes."""
        return [each for each in self.points if each.flops and each.duration_ns and each.traffic.get(self.level)]

    def _fraction_of_compute_roof(self, point: Point, gflops: float | None) -> float | None:
        if point.flops == 0:  # Whatever the roof is.
            return 0
        peak = self.roofs.peak_for(point.dominant_type)
        if peak is None:
            return None
        return _ratio(gflops, self.roofs.gflops[peak])


def total(values: Iterable[int | None]) -> int | None:
    """The sum, or None if any of the values was not measured."""
    result = 0
    for value in values:
        if value is None:
            return None
        result += value
    return result


def _ratio(amount: float | None, per: float | None) -> float | None:
    if amount is None or not per:
        return None
    return amount / per
