"""`flagprof ranks`."""

from __future__ import annotations

import typer

from flagprof.cli.reading import (
    Categories,
    Json,
    NoCache,
    OnlySteps,
    RunId,
    Scheduler,
    StepPattern,
    Top,
    TracePath,
    question_options,
)
from flagprof.cli.writing import print_json


def ranks(
    context: typer.Context,
    path: TracePath,
    step: OnlySteps = None,
    top: Top = 16,
    run: RunId = None,
    step_pattern: StepPattern = None,
    categories: Categories = None,
    scheduler: Scheduler = None,
    no_cache: NoCache = False,
    as_json: Json = False,
) -> None:
    """Which rank or stage holds the others up, and why."""
    from flagprof.api.ranks import ask_ranks
    from flagprof.output.ranks import show_ranks
    from flagprof.output.text import Page

    answer = ask_ranks(**question_options(context))
    if as_json:
        print_json(answer)
    else:
        show_ranks(Page(), answer.comparison, top)
