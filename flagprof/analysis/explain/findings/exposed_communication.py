"""Transfers that no computation hides."""

from __future__ import annotations

from collections.abc import Iterator

from flagprof.analysis.explain.case import Case, Proposal
from flagprof.analysis.explain.graph import COMMUNICATING, Role
from flagprof.model.events import NONE
from flagprof.model.groups import Kind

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
        evidence = f"{subject} take {case.time_per_step(own)} a step, and computation does not hide all of it."
        durations = graph.durations
        if durations[own & graph.having(Role.UNMATCHED)].sum() > durations[own].sum() / 10:
            evidence += " Some members were not recorded, so this may be waiting for them."
        fix = case.fix(_GENERAL_FIX, _IN_MEGATRON[kind]) if kind in _IN_MEGATRON else _GENERAL_FIX
        yield Proposal(case.without(own), evidence, fix, is_bound=True)
