"""`flagprof collectives`."""

from __future__ import annotations

import typer

from flagprof.cli.reading import (
    Categories,
    Json,
    NoCache,
    OnlyRanks,
    OnlySteps,
    RunId,
    Scheduler,
    StepPattern,
    Top,
    TracePath,
    question_options,
)
from flagprof.cli.writing import print_json


def collectives(
    context: typer.Context,
    path: TracePath,
    rank: OnlyRanks = None,
    step: OnlySteps = None,
    top: Top = 25,
    run: RunId = None,
    step_pattern: StepPattern = None,
    categories: Categories = None,
    scheduler: Scheduler = None,
    no_cache: NoCache = False,
    as_json: Json = False,
) -> None:
    """What each kind of process group moves, how fast, and how much of its time is waiting."""
    from flagprof.api.collectives import ask_collectives
    from flagprof.output.collectives import show_collectives
    from flagprof.output.text import Page

    answer = ask_collectives(**question_options(context))
    if as_json:
        print_json(answer)
    else:
        show_collectives(Page(), answer.result, top)
