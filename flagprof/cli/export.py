"""`flagprof export`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from flagprof.cli.reading import (
    Json,
    NoCache,
    OnlyRanks,
    OnlySteps,
    RunId,
    Scheduler,
    StepPattern,
    TracePath,
    leaving_in_order_on_sigterm,
    question_options,
)
from flagprof.cli.writing import Force, describe_file, print_json
from flagprof.config.selection import compact
from flagprof.errors import printable
from flagprof.model.choices import ExportTable


def export(
    context: typer.Context,
    path: TracePath,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="FILE", help="A timeline (.json, .json.gz) or a table (.parquet, .csv) to write."
        ),
    ],
    rank: OnlyRanks = None,
    step: OnlySteps = None,
    table: Annotated[
        ExportTable | None,
        typer.Option(help="A row for each step (the default), each kernel name in a step, or each event."),
    ] = None,
    no_critical_path: Annotated[
        bool, typer.Option("--no-critical-path", help="Leave out the critical path's track, which is quicker.")
    ] = False,
    force: Force = False,
    run: RunId = None,
    step_pattern: StepPattern = None,
    scheduler: Scheduler = None,
    no_cache: NoCache = False,
    as_json: Json = False,
) -> None:
    """Chosen ranks and steps as one timeline for Perfetto, or as a table for pandas and DuckDB."""
    from flagprof.api.export import ask_export

    with leaving_in_order_on_sigterm():
        answer = ask_export(**question_options(context))
    if as_json:
        print_json(answer)
        return
    print(describe_file(answer.file))
    if answer.table:
        print(f"Table {answer.table}: {answer.rows:,} row(s).")
    else:
        print("Open it in ui.perfetto.dev.")
    if answer.alignment:
        print(printable(answer.alignment["summary"]))
    if answer.marking and answer.marking.why_not:
        print(printable(f"The critical path is not marked. {answer.marking.why_not}"))
    elif answer.marking:
        steps = f" of step(s) {compact(answer.marking.steps)}" if answer.marking.steps else ""
        print(f"The critical path{steps} has a track of its own.")
