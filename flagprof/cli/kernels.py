"""`flagprof kernels`."""

from __future__ import annotations

from typing import Annotated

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
from flagprof.model.choices import Grouping


def kernels(
    context: typer.Context,
    path: TracePath,
    by: Annotated[
        Grouping,
        typer.Option(
            help="operator gives each operator's kernels, with shapes and dtypes. "
            "module and range charge each backward kernel to where its forward ran."
        ),
    ] = Grouping.KERNEL,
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
    """The flat profile: calls and time for each kernel, or for each operator where there is no GPU."""
    from flagprof.api.kernels import ask_kernels
    from flagprof.output.kernels import show_kernels
    from flagprof.output.text import Page

    answer = ask_kernels(**question_options(context))
    if as_json:
        print_json(answer)
    else:
        show_kernels(Page(), answer.run, answer.profile, top)
