"""Time passes outside the steps."""

from __future__ import annotations

from collections.abc import Iterator

from flagprof.analysis.explain.case import Case, NotChecked, Proposal
from flagprof.analysis.explain.graph import Role


def find(case: Case) -> Iterator[Proposal]:
    if not case.model.steps["follows"].any():
        raise NotChecked("no two steps follow each other")
    outside = case.graph.having(Role.BETWEEN_STEPS) & case.of_punctual_ranks
    evidence = f"The host spends {case.time_per_step(outside)} a step outside the steps, {case.how_often(outside)}"
    name = case.longest("name", outside)
    yield Proposal(
        case.without(outside),
        evidence=f"{evidence}, most of all in {name}." if name else f"{evidence}.",
        fix=case.fix(
            "Log, evaluate and save less often, or in the background.",
            "raise --log-interval, --eval-interval or --save-interval, or set --async-save.",
        ),
        ranks=case.ranks_with(outside),
    )
