"""`flagprof baseline`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from flagprof.cli.reading import (
    Json,
    NoCache,
    OnlyRanks,
    RunId,
    Scheduler,
    StepPattern,
    question_options,
)
from flagprof.cli.writing import Force, describe_file, print_json


def baseline(
    context: typer.Context,
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="A run, or repeats of one.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The JSON file to write.")],
    rank: OnlyRanks = None,
    force: Force = False,
    run: RunId = None,
    step_pattern: StepPattern = None,
    scheduler: Scheduler = None,
    no_cache: NoCache = False,
    as_json: Json = False,
) -> None:
    """Save what `diff` needs of a run as one small file, fit to commit."""
    from flagprof.api.baseline import ask_baseline

    file = ask_baseline(**question_options(context))
    if as_json:
        print_json(file)
    else:
        print(describe_file(file))
