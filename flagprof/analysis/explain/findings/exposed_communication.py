"""Transfers that no computation hides."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from flagprof.analysis.explain.case import Case, Proposal, in_milliseconds
from flagprof.analysis.explain.graph import COMMUNICATING, Role
from flagprof.model.events import NONE, Mask
from flagprof.model.groups import Kind
from flagprof.model.intervals import IntervalSet

_GENERAL_FIX = "Overlap them with computation, or send less."
_IN_MEGATRON: dict[str, str] = {
    Kind.DATA: "set --overlap-grad-reduce and --overlap-param-gather.",
    Kind.TENSOR: "set --sequence-parallel and --tp-comm-overlap, and keep each group in one node.",
    Kind.PIPELINE: "an interleaved schedule overlaps them: set --num-layers-per-virtual-pipeline-stage.",
    Kind.EXPERT: "set --overlap-moe-expert-parallel-comm, or --moe-token-dispatcher-type flex.",
}


def find(case: Case) -> Iterator[Proposal]:
    """One for each kind of group. A kind that has a slow link is left to that finding."""
    graph = case.graph
    communicating = graph.having(*COMMUNICATING)
    by_kind = {kind: communicating & graph.labelled("group", kind) for kind in graph.texts_in("group", communicating)}
    by_kind[Kind.OTHER] = by_kind.get(Kind.OTHER, False) | (communicating & (graph.edges["group"] == NONE))
    for kind, own in by_kind.items():
        if kind == Kind.PIPELINE:  # A message with no recorded partner is mostly the bubble.
            own &= graph.having(Role.TRANSFER)
        if not own.any() or any(link.kind == kind for link in case.slow_links):
            continue
        subject = "Collectives" if kind == Kind.OTHER else f"Transfers in {kind} groups"
        under_way = in_milliseconds(_under_way_ns(case, own))
        evidence = f"{subject} take {under_way} a step, and computation does not hide all of it."
        durations = graph.durations
        if durations[own & graph.having(Role.UNMATCHED)].sum() > durations[own].sum() / 10:
            evidence += " Some members were not recorded, so this may be waiting for them."
        fix = case.fix(_GENERAL_FIX, _IN_MEGATRON[kind]) if kind in _IN_MEGATRON else _GENERAL_FIX
        yield Proposal(case.without(own), evidence, fix, is_bound=True)


def _under_way_ns(case: Case, chosen: Mask) -> float:
    """In a step, as a mean of the ranks that have any. Those that overlap count once."""
    edges = case.graph.edges[chosen]
    times_ns = []
    ranks = np.unique(edges["rank"])
    for rank in ranks.tolist():
        own = edges[edges["rank"] == rank]
        ends_ns = case.graph.recorded_ns[own["target"]]
        starts_ns = ends_ns - own["duration_ns"]
        times_ns.append(
            IntervalSet(starts_ns, ends_ns).between(starts_ns.min(keepdims=True), ends_ns.max(keepdims=True))
        )
    return float(np.average(np.concatenate(times_ns), weights=case.sample.weights[ranks])) / case.step_count
