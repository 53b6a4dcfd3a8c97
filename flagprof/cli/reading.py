"""The flags that several commands share, and the way from a command's flags to its question.

The help loads all the commands, so each imports its question only when it runs.
"""

from __future__ import annotations

import contextlib
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

PRESENTATION = frozenset({"as_json", "breakdown", "check", "follow", "markdown", "prometheus", "top"})
"""The parameters that say how an answer is shown. All others go to the question, under the same names."""

TracePath = Annotated[
    Path, typer.Argument(metavar="PATH", help="A run directory, a folder of anyone's traces, or one trace file.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, alone on standard output.")]
RunId = Annotated[str | None, typer.Option("--run", metavar="ID", help="Read this run, not the newest.")]
RunIds = Annotated[
    list[str] | None,
    typer.Option("--run", metavar="ID", help="Read this run, not the newest. Give it twice: the base's, then NEW's."),
]
NoCache = Annotated[bool, typer.Option("--no-cache", help="Read the traces afresh, and cache nothing.")]
StepPattern = Annotated[
    str | None,
    typer.Option(metavar="REGEX", help="Take the ranges with such a name as the steps; a group is the number."),
]
Top = Annotated[int, typer.Option(min=0, metavar="N", help="Rows to show in each table; 0 for all. JSON has all.")]
Categories = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Your own kernel categories: a YAML map to regular expressions.")
]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Read the ranks on this Dask cluster.")]
OnlyRanks = Annotated[str | None, typer.Option("--rank", metavar="N", help="Only these ranks, as in 0 or 0-3,8.")]
OnlySteps = Annotated[str | None, typer.Option("--step", metavar="N", help="Only these steps, as in 12 or 10-13.")]


def question_options(context: typer.Context) -> dict[str, Any]:
    """The command's arguments and flags, as keywords for its question."""
    return {name: value for name, value in context.params.items() if name not in PRESENTATION}


@contextlib.contextmanager
def leaving_in_order_on_sigterm() -> Iterator[None]:
    """For a question that keeps events in the temporary folder, where a scheduler's SIGTERM would leave them."""
    previous = signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
