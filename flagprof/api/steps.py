"""The question `steps`."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from flagprof.analysis.breakdown import JobBreakdown, of_job
from flagprof.analysis.job import strangers
from flagprof.analysis.job.layout import stages_of
from flagprof.analysis.narrowing import narrow
from flagprof.api import arguments
from flagprof.api.arguments import AnyPath, Numbers
from flagprof.api.public import public_function
from flagprof.api.reading import Reader, require_data, warn
from flagprof.config.selection import abridged
from flagprof.model.categories import Rules
from flagprof.model.groups import Kind, kind_of
from flagprof.model.summary import Detail, Rank, Run
from flagprof.model.verdicts import Caveat, Level
from flagprof.output import json


@dataclass
class StepsAnswer:
    run: Run
    rules: Rules = ()
    stages: dict[int, int] = field(default_factory=dict)

    @property
    def breakdown(self) -> JobBreakdown | None:
        return of_job(self.run.ranks, self.stages, self.rules)

    def document(self) -> dict[str, Any]:
        return json.steps(self.run, self.breakdown)


def ask_steps(
    path: AnyPath,
    *,
    rank: Numbers = None,
    step: Numbers = None,
    run: str | None = None,
    step_pattern: str | None = None,
    categories: AnyPath | None = None,
    scheduler: str | None = None,
    no_cache: bool = False,
) -> StepsAnswer:
    """Kernels and time for each rank and step, and whether they can be trusted."""
    ranks = arguments.selection("rank", rank)
    steps = arguments.selection("step", step)
    reader = Reader.of(
        step_pattern=step_pattern, no_cache=no_cache, categories=categories, scheduler=scheduler, detail=Detail.TIMES
    )
    source = arguments.path("path", path)
    run_id = arguments.optional_text("run", run)
    whole = reader.for_ranks(ranks).run(source, run_id)
    chosen = narrow(whole, ranks, None)
    if not chosen.has_watched_steps:
        require_data(chosen)
    if steps is not None:
        chosen = narrow(chosen, None, steps)
        chosen = replace(chosen, ranks=[_totalled(each) for each in chosen.ranks])
    warn(_of_other_jobs(chosen))
    if whole.unread_ranks and any(map(_stage_depends_on_others, whole.ranks)):
        whole = reader.load(source, whole.run_id)
    return StepsAnswer(chosen, reader.rules, stages_of(whole.ranks))


def _totalled(rank: Rank) -> Rank:
    """With the totals of the steps that were chosen."""
    counted = rank.counted_steps
    if not counted:
        uncounted = Caveat(Level.BLIND, "it has counts for none of the chosen steps")
        return replace(rank, kernels=None, kernel_ns=None, unassigned_kernels=None, caveats=[uncounted])
    kernels = sum(step.kernels or 0 for step in counted)
    return replace(rank, kernels=kernels, kernel_ns=sum(step.kernel_ns or 0 for step in counted), unassigned_kernels=0)


def _stage_depends_on_others(rank: Rank) -> bool:
    if rank.pipeline_stage is None:  # It follows from who sends to whom.
        return any(
            kind_of(each.messages[0]) is Kind.PIPELINE for step in rank.counted_steps for each in step.exchanges or []
        )
    return rank.pipeline_stage == 0 and Kind.PIPELINE not in rank.place.layout


def _of_other_jobs(run: Run) -> list[str]:
    """Traces that repeat a rank, or have none, are not shown as one job in the first place."""
    numbered = {rank.rank: rank for rank in run.ranks if rank.rank is not None}
    others = strangers.by_description(numbered) if len(numbered) == len(run.ranks) else set()
    if not others:
        return []
    return [f"The job of rank(s) {abridged(others)} has another size or layout. Give the folder of one job."]


steps = public_function("steps", ask_steps)
