"""Where the critical path and the findings lie in the lanes."""

from __future__ import annotations

from collections import Counter

import numpy as np

from flagprof.analysis.explain.explain import Eased
from flagprof.analysis.explain.explanation import Finding
from flagprof.analysis.explain.graph import Edges, Graph
from flagprof.analysis.explain.trusted import Replay
from flagprof.analysis.lanes.coarsening import spans_of
from flagprof.analysis.lanes.scene import Lane, Place, Scene, Span, State

Origins = dict[tuple[int, int], int]
"""By rank and step: the start of the step's wall time, on the rank's clock."""

_MOST_SPANS = 400
"""In a step: of the critical path, or of one finding. Every lane that has any keeps one at least."""
_BRIDGED_SHARE = 0.001
"""Of the step: a hole that would be about a pixel wide."""
_NOTABLE_SHARE = 0.1
"""Of what a fix takes off: for a kind of edge beside all of it, and for a rank beside the one with most."""


def add_critical_path(scene: Scene, replay: Replay, origins: Origins) -> None:
    edges = replay.path.timed_edges
    spans = _spans_by_rank(replay.model.graph, edges[edges["step"] == scene.step], scene, origins)
    for lane in scene.lanes:
        lane.critical = spans.get(lane.rank, [])


def worst_step(graph: Graph, eased: Eased) -> int | None:
    return max(by_step, key=by_step.__getitem__) if (by_step := _sums(graph, eased, "step")) else None


def place_of(finding: Finding, graph: Graph, eased: Eased, scenes: list[Scene], origins: Origins) -> Place | None:
    """In the first of the scenes that shows much of it. None if none does."""
    if finding.kind == State.BUBBLE:  # Its fix drops dependencies, and shortens nothing.
        return Place(scenes[0].step, state=State.BUBBLE)
    by_step = _sums(graph, eased, "step")
    half_of_worst_ns = max(by_step.values(), default=0) / 2
    scene = next((each for each in scenes if by_step[each.step] > half_of_worst_ns), None)
    if scene is None:
        return None
    eased = _only(graph, eased, "step", [scene.step])
    by_role = _sums(graph, eased, "role")
    eased = _only(graph, eased, "role", [role for role in by_role if by_role[role] >= _NOTABLE_SHARE * by_role.total()])
    by_rank = _sums(graph, eased, "rank")
    most_ns = max(by_rank.values(), default=0)
    eased = _only(graph, eased, "rank", [rank for rank in by_rank if by_rank[rank] >= _NOTABLE_SHARE * most_ns])
    spans = _spans_by_rank(graph, graph.edges[eased.edges], scene, origins)
    if not spans:
        return None
    return Place(scene.step, rank=max(spans, key=by_rank.__getitem__), spans=spans)


def _sums(graph: Graph, eased: Eased, column: str) -> Counter[int]:
    """What the fix takes off, for each value in a column of the edges."""
    values, position = np.unique(graph.edges[column][eased.edges], return_inverse=True)
    sums_ns = np.bincount(position, eased.by_ns).astype(np.int64)
    return Counter(dict(zip(values.tolist(), sums_ns.tolist(), strict=True)))


def _only(graph: Graph, eased: Eased, column: str, values: list[int]) -> Eased:
    kept = np.isin(graph.edges[column][eased.edges], values)
    return Eased(eased.edges[kept], eased.by_ns[kept])


def _spans_by_rank(graph: Graph, edges: Edges, scene: Scene, origins: Origins) -> dict[int, list[Span]]:
    """`edges` are of the scene's step."""
    edges = edges[np.argsort(edges["rank"], kind="stable")]
    ranks, firsts = np.unique(edges["rank"], return_index=True)
    edges_of = dict(zip(ranks.tolist(), np.split(edges, firsts[1:]), strict=False))
    most = max(_MOST_SPANS // max(len(ranks), 1), 1)
    spans = {}
    for lane in scene.lanes:
        if lane.rank in edges_of:
            own = edges_of[lane.rank]
            ends_ns = graph.recorded_ns[own["target"]] - origins[lane.rank, scene.step]
            found = spans_of(ends_ns - own["duration_ns"], ends_ns, most, int(_BRIDGED_SHARE * lane.wall_ns))
            if inside := _within(lane, found):
                spans[lane.rank] = inside
    return spans


def _within(lane: Lane, spans: list[Span]) -> list[Span]:
    """The host may work on a step while the GPU is still on the one before, which the lane does not show."""
    first_ns = -lane.before[1] if lane.before else 0
    cut = [Span(max(span.start_ns, first_ns), min(span.end_ns, lane.wall_ns)) for span in spans]
    return [span for span in cut if span.end_ns > span.start_ns]
