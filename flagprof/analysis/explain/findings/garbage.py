"""Python's garbage collector stops the trainer."""

from __future__ import annotations

from collections.abc import Iterator

from flagprof.analysis.explain.case import Case, NotChecked, Proposal
from flagprof.analysis.explain.graph import Role


def find(case: Case) -> Iterator[Proposal]:
    collecting = case.graph.having(Role.GC)
    if not collecting.any() and not all(rank.manifest for rank in case.job.ranks.values()):
        raise NotChecked("only flagprof's own captures record collections, so here they count as `host`")
    collecting &= case.of_punctual_ranks
    yield Proposal(
        case.without(collecting),
        evidence=f"Python collects garbage for {case.time_per_step(collecting)} a step, {case.how_often(collecting)}.",
        fix=case.fix(
            "Call gc.freeze() after setup, or gc.disable() and collect rarely, on all ranks in the same step.",
            "set --manual-gc with a long --manual-gc-interval.",
        ),
        ranks=case.ranks_with(collecting),
    )
