"""Stages wait for each other while the pipeline fills and drains."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from flagprof.analysis.explain.case import Case, NotChecked, Proposal
from flagprof.analysis.explain.graph import DROPPED, Role
from flagprof.model.groups import Kind


def find(case: Case) -> Iterator[Proposal]:
    comparison = case.require_comparison()
    if not case.job.stages:
        return
    waiting = case.graph.having(Role.PARTNER) & case.graph.labelled("group", Kind.PIPELINE)
    if not waiting.any():
        raise NotChecked("no message between stages was recorded at both ends")
    if comparison.stragglers or comparison.slow_stage is not None:
        raise NotChecked("the stages also wait for a slow rank or stage, which comes first")
    shares = [stage.bubble_share for stage in comparison.stages if stage.bubble_share is not None]
    evidence = "Stages wait for each other"
    if shares:
        evidence += f" for {sum(shares) / len(shares):.0%} of the step"
    if pipeline := comparison.pipeline:
        evidence += f". With {pipeline.microbatches} microbatches, the ideal is {pipeline.ideal_bubble_share:.0%}"
    yield Proposal(
        np.where(waiting, DROPPED, case.graph.durations),
        evidence=f"{evidence}.",
        fix=case.fix(
            "Use more and smaller microbatches, fewer stages, or an interleaved schedule.",
            "lower --micro-batch-size, or set --num-layers-per-virtual-pipeline-stage.",
        ),
        is_bound=True,
    )
