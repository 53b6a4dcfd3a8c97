"""Blocking calls empty the GPU's queue, so that it waits for each launch after them."""

from __future__ import annotations

from collections.abc import Iterator

from flagprof.analysis.explain.case import Case, Proposal
from flagprof.analysis.explain.graph import DROPPED, Role
from flagprof.model.annotations import SITE_PREFIX
from flagprof.model.events import NONE, Mask

_MOST_PLACES_NAMED = 3


def find(case: Case) -> Iterator[Proposal]:
    """The calls that close a step are kept, since a trainer has to read its loss at some time."""
    case.require_launches()
    graph = case.graph
    edges = graph.edges
    avoidable = (edges["call"] != NONE) & ~edges["closes_step"] & case.of_punctual_ranks
    returning = avoidable & graph.having(Role.BLOCKING)
    if not returning.any():
        return
    durations = case.without(avoidable & graph.having(Role.BLOCKING, Role.SYNC, Role.LAUNCH))
    durations[avoidable & graph.having(Role.AWAITED)] = DROPPED
    yield Proposal(
        durations,
        evidence=(
            f"The host waits for the GPU in {case.count_per_step(returning):,.0f} blocking calls a step, "
            f"and the GPU then waits for the host. {_places(case, returning)}"
        ),
        fix=(
            "Keep values on the GPU: avoid .item(), .cpu() and printing tensors, or do them once a step. "
            "Copy from pinned memory with non_blocking=True."
        ),
        ranks=case.ranks_with(returning),
    )


def _places(case: Case, returning: Mask) -> str:
    places = []
    for name, count in case.commonest("name", returning)[:_MOST_PLACES_NAMED]:
        where = f"at {name.removeprefix(SITE_PREFIX)}" if name.startswith(SITE_PREFIX) else f"in {name}"
        places.append(f"{count / returning.sum():.0%} {where}")
    return f"Of those calls: {', '.join(places)}."
