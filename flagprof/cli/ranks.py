from __future__ import annotations

import dataclasses

from flagprof.cli.reading import Categories, Json, NoCache, Reader, RunId, Scheduler, StepPattern, Top, TracePath
from flagprof.errors import say


def ranks(
    path: TracePath,
    top: Top = 16,
    run: RunId = None,
    step_pattern: StepPattern = None,
    categories: Categories = None,
    scheduler: Scheduler = None,
    no_cache: NoCache = False,
    as_json: Json = False,
) -> None:
    """Which rank holds the others up, and why."""
    from flagprof.analysis.job.ranks import compare_ranks
    from flagprof.output import json
    from flagprof.output.ranks import show_ranks
    from flagprof.output.text import Page

    result = compare_ranks(Reader(step_pattern, no_cache, categories, scheduler).run(path, run))
    for warning in result.warnings:
        say(f"WARNING: {warning}")
    if as_json:
        print(json.dumps(dataclasses.asdict(result)))
    else:
        show_ranks(Page(), result, top)
