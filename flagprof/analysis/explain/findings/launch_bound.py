"""The GPU runs its kernels faster than the host can launch them."""

from __future__ import annotations

from collections.abc import Iterator

from flagprof.analysis.explain.case import Case, Proposal
from flagprof.analysis.explain.graph import Role


def find(case: Case) -> Iterator[Proposal]:
    case.require_launches()
    launching = case.graph.having(Role.LAUNCH) & case.of_punctual_ranks
    kernels = case.graph.having(Role.COMPUTE)
    yield Proposal(
        case.without(launching),
        evidence=(
            f"The GPU waits for launches: the host takes {case.time_per_step(launching)} a step for "
            f"{case.count_per_step(kernels):,.0f} kernels, which run for {case.time_per_step(kernels)}."
        ),
        fix=case.fix(
            "Use CUDA graphs, torch.compile or larger microbatches.",
            "raise --micro-batch-size, or set --cuda-graph-impl.",
        ),
        ranks=case.ranks_with(launching),
    )
