"""One stage of the pipeline takes longer than the others."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import median

from flagprof.analysis.explain import levelling
from flagprof.analysis.explain.case import Case, Proposal, in_milliseconds


def find(case: Case) -> Iterator[Proposal]:
    comparison = case.require_comparison()
    if comparison.slow_stage is None:
        return
    slow = next(stage for stage in comparison.stages if stage.stage == comparison.slow_stage)
    usual_ns = median(stage.compute_ns for stage in comparison.stages if stage is not slow)
    if slow.compute_ns - usual_ns >= (slow.late_ns or 0) / 2:
        detail = f"it computes for {in_milliseconds(slow.compute_ns)} a step, and they for {in_milliseconds(usual_ns)}"
    else:
        detail = f"they wait {in_milliseconds(slow.late_ns or 0)} a step longer than it does"
    fix = case.fix(
        "Move layers from that stage to the others.",
        "use --pipeline-model-parallel-layout, or --decoder-first-pipeline-num-layers and its twin for the last.",
    )
    if len(slow.ranks) == 1:
        fix += f" Only rank {slow.ranks[0]} was recorded there, so first rule out a slow GPU."
    yield Proposal(
        levelling.shared_evenly(case.model, case.graph.durations, levelling.stage_teams(case.job)),
        evidence=f"Stage {slow.stage} takes longer than the others: {detail}.",
        fix=fix,
        ranks=slow.ranks,
        stage=slow.stage,
    )
