"""The trainer waits for its data."""

from __future__ import annotations

from collections.abc import Iterator

from flagprof.analysis.explain.case import Case, NotChecked, Proposal
from flagprof.analysis.explain.graph import Role


def find(case: Case) -> Iterator[Proposal]:
    loading = case.graph.having(Role.INPUT)
    if not loading.any():
        raise NotChecked("no range marks the loading of data")
    loading &= case.of_punctual_ranks
    yield Proposal(
        case.without(loading),
        evidence=(
            f"The {'GPU' if case.has_gpu else 'trainer'} waits for the data loader, "
            f"which takes {case.time_per_step(loading)} a step, {case.how_often(loading)}."
        ),
        fix=case.fix("Load ahead with num_workers, or prepare the data before the job.", "raise --num-workers."),
        ranks=case.ranks_with(loading),
    )
