"""`flagprof export`."""

from __future__ import annotations

import contextlib
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from flagprof.cli.reading import (
    Json,
    NoCache,
    OnlyRanks,
    OnlySteps,
    RunId,
    StepPattern,
    TracePath,
    question_options,
)
from flagprof.cli.writing import Force, describe_file, print_json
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
    force: Force = False,
    run: RunId = None,
    step_pattern: StepPattern = None,
    no_cache: NoCache = False,
    as_json: Json = False,
) -> None:
    """Chosen ranks and steps as one timeline for Perfetto, or as a table for pandas and DuckDB."""
    from flagprof.api.export import ask_export

    with _leaving_in_order_on_sigterm():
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


@contextlib.contextmanager
def _leaving_in_order_on_sigterm() -> Iterator[None]:
    """An export keeps events in the temporary folder. A scheduler's SIGTERM would leave gigabytes of them there."""
    previous = signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
