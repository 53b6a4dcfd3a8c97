"""`flagprof report`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from flagprof.cli.diff import BaseRepeats, CountThreshold, KernelThreshold, NewRepeats, WallThreshold
from flagprof.cli.reading import (
    Categories,
    Json,
    NoCache,
    OnlyRanks,
    OnlySteps,
    RunIds,
    Scheduler,
    StepPattern,
    TracePath,
    leaving_in_order_on_sigterm,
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
    step: OnlySteps = None,
    device: Annotated[
        str | None, typer.Option(metavar="NAME", help="For MFU and the roofline: take the peaks of this GPU.")
    ] = None,
    base_repeats: BaseRepeats = None,
    new_repeats: NewRepeats = None,
    count_threshold: CountThreshold = 1,
    kernel_threshold: KernelThreshold = 1,
    wall_threshold: WallThreshold = 5,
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

    with leaving_in_order_on_sigterm():
        file = ask_report(**question_options(context))
    if as_json:
        print_json(file)
    else:
        print(describe_file(file))
