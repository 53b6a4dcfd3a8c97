"""The question `collectives`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from flagprof.analysis.job.collectives import Collectives, tabulate
from flagprof.analysis.job.job import Job
from flagprof.analysis.job.members import latest_ranks
from flagprof.analysis.narrowing import narrow
from flagprof.api import arguments
from flagprof.api.arguments import AnyPath, Numbers
from flagprof.api.public import public_function
from flagprof.api.reading import Reader, require_data, warn
from flagprof.errors import FlagprofError
from flagprof.model.summary import Detail, Run
from flagprof.output import json


@dataclass
class CollectivesAnswer:
    result: Collectives

    def document(self) -> dict[str, Any]:
        return json.collectives(self.result)


def ask_collectives(
    path: AnyPath,
    *,
    rank: Numbers = None,
    step: Numbers = None,
    run: str | None = None,
    step_pattern: str | None = None,
    categories: AnyPath | None = None,
    scheduler: str | None = None,
    no_cache: bool = False,
) -> CollectivesAnswer:
    """What each kind of process group moves, how fast, and how much of its time is waiting."""
    ranks = arguments.selection("rank", rank)
    steps = arguments.selection("step", step)
    reader = Reader.of(
        step_pattern=step_pattern, no_cache=no_cache, categories=categories, scheduler=scheduler, detail=Detail.WORK
    )
    whole = narrow(reader.run(arguments.path("path", path), arguments.optional_text("run", run)), None, steps)
    result = collectives_of_run(whole, ranks)
    warn(result.warnings)
    return CollectivesAnswer(result)


collectives = public_function("collectives", ask_collectives)


def collectives_of_run(whole: Run, ranks: str | None) -> Collectives:
    """The figures are those of the chosen ranks, whose calls are matched with those of all."""
    require_data(whole)
    if whole.is_baseline or all(each.summary_only for each in whole.ranks):
        raise FlagprofError(f"{whole.path} holds totals, and no single collective. Give the traces themselves.")
    chosen = {each.rank for each in narrow(whole, ranks, None).ranks}

    warnings: list[str] = []
    job = Job.of(latest_ranks(whole, warnings, without_steps=True))
    result = tabulate(job, {number for number, each in job.ranks.items() if each.rank in chosen})
    result.warnings = warnings + result.warnings
    return result
