"""The matrix products among a graph's kernels, by their recorded shapes."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from flagprof.analysis.explain.graph import Graph, Role
from flagprof.analysis.roofline.operators import Calls, parse
from flagprof.analysis.roofline.shapes import INPUTS_BEFORE_FACTORS, is_product_kernel
from flagprof.model.events import NONE, Integers

LEAST_LARGE_SIZE = 256
"""A product with a smaller side is bound by memory, however well it is done."""
_ALIGNED_BYTES = 16
_BYTES = {"c10::Half": 2, "c10::BFloat16": 2, "float": 4}


@dataclass
class Launches:
    """The kernels and copies of one operator with one set of inputs."""

    calls: Calls
    edges: Integers


@dataclass
class Product:
    edges: Integers
    number_type: str
    batch: int
    sizes: tuple[int, int, int]
    """M, K and N."""
    flops: int
    """Of all its calls, as `time_ns` is."""
    time_ns: int

    @property
    def result(self) -> tuple[int, int, int]:
        return self.batch, self.sizes[0], self.sizes[2]

    @property
    def is_large(self) -> bool:
        return min(self.sizes) >= LEAST_LARGE_SIZE

    @property
    def unaligned_sizes(self) -> list[int]:
        return [size for size in self.sizes if size * _BYTES[self.number_type] % _ALIGNED_BYTES]


def launches_in(graph: Graph) -> list[Launches]:
    """Those with recorded shapes."""
    rows = np.flatnonzero(graph.having(Role.COMPUTE, Role.COPY) & (graph.edges["shapes"] != NONE))
    found: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
    for row, key in zip(rows.tolist(), graph.edges[rows][["operator", "shapes"]].tolist(), strict=True):
        found[key].append(row)
    return [
        Launches(parse(graph.texts[operator], graph.texts[shapes]), np.array(edges))
        for (operator, shapes), edges in found.items()
    ]


def products_among(graph: Graph, launches: list[Launches]) -> list[Product]:
    return [product for each in launches if (product := _product(graph, each))]


def aligned_rate(products: list[Product], number_type: str) -> float | None:
    """In FLOPs a nanosecond: what this GPU reaches in the job's own large products. None where it has none."""
    good = [each for each in products if each.number_type == number_type and each.is_large and not each.unaligned_sizes]
    return sum(each.flops for each in good) / sum(each.time_ns for each in good) if good else None


def _product(graph: Graph, launches: Launches) -> Product | None:
    calls = launches.calls
    first = INPUTS_BEFORE_FACTORS.get(calls.operator)
    if first is None or len(calls.types) <= first or calls.types[first] not in _BYTES:
        return None
    match calls.shapes[first : first + 2]:
        case [(rows, inner), (_, columns)]:
            batch = 1
        case [(batch, rows, inner), (_, _, columns)]:
            pass
        case _:
            return None
    names = graph.edges["name"][launches.edges]
    main = [index for index in np.unique(names).tolist() if is_product_kernel(graph.texts[index])]
    count = int(np.isin(names, main).sum())
    time_ns = int(graph.edges["duration_ns"][launches.edges].sum())
    if not count or not time_ns:
        return None
    flops = 2 * batch * rows * inner * columns * count
    return Product(launches.edges, calls.types[first], batch, (rows, inner, columns), flops, time_ns)
