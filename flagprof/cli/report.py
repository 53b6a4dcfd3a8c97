"""`flagprof report`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from flagprof.cli.reading import (
    Categories,
    Json,
    NoCache,
    OnlyRanks,
    RunIds,
    Scheduler,
    StepPattern,
    TracePath,
    question_options,
)
from flagprof.cli.writing import Force, describe_file, print_json


def report(
    context: typer.Context,
    path: TracePath,
    new: Annotated[Path | None, typer.Argument(help="A run to compare with PATH, which is then the base.")] = None,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The HTML file to write.")] = Path(
        "report.html"
    ),
    rank: OnlyRanks = None,
    force: Force = False,
    run: RunIds = None,
    step_pattern: StepPattern = None,
    categories: Categories = None,
    scheduler: Scheduler = None,
    no_cache: NoCache = False,
    as_json: Json = False,
) -> None:
    """One HTML page about a run, or about what changed between two. It opens offline."""
    from flagprof.api.report import ask_report

    file = ask_report(**question_options(context))
    if as_json:
        print_json(file)
    else:
        print(describe_file(file))
