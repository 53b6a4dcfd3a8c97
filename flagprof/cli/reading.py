"""What the commands that read traces share. Heavy imports wait until a command runs, here and in each verb."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flagprof.errors import FlagprofError, say

if TYPE_CHECKING:
    from flagprof.model.summary import Run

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


class Reader:
    """Loads paths, and says on standard error whatever is wrong with them."""

    def __init__(
        self,
        step_pattern: str | None,
        no_cache: bool,
        categories: Path | None,
        scheduler: str | None,
        operators: bool = False,
    ) -> None:
        from flagprof.load.options import LoadOptions
        from flagprof.model.summary import SummaryOptions

        rules: tuple[tuple[str, str], ...] = ()
        if categories:
            from flagprof.config.categories import read_rules

            rules = read_rules(categories)
        self.options = LoadOptions(None, SummaryOptions(step_pattern, rules, operators), not no_cache, scheduler)

    def runs(self, path: Path, run_id: str | None = None) -> list[Run]:
        """One, unless the path is a baseline of repeats."""
        from flagprof.api import read_runs

        return read_runs(path, replace(self.options, run=run_id), _progress if sys.stderr.isatty() else None)

    def run(self, path: Path, run_id: str | None = None) -> Run:
        *others, last = self.runs(path, run_id)
        if others:
            say(f"{path} holds {len(others) + 1} runs. This is the last.")
        return last


def both_run_ids(given: list[str] | None) -> tuple[str | None, str | None]:
    base, new, *extra = [*(given or []), None, None]
    if len(extra) > 2:
        raise FlagprofError("--run was given more than twice. Give the base's run, then NEW's.")
    return base, new


def require_data(run: Run) -> None:
    if not run.has_data:
        raise FlagprofError(f"{run.path} holds no data. The warnings above give the cause.")


def _progress(done: int, total: int) -> None:
    filled = 30 * done // total
    bar = f"Reading [{'#' * filled:<30}] {done}/{total}" if done < total else ""
    print(f"\r\x1b[K{bar}", end="", file=sys.stderr, flush=True)
