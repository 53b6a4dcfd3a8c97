"""`flagprof steps`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from flagprof.cli.exit_codes import ExitCode
from flagprof.cli.reading import (
    Categories,
    Json,
    NoCache,
    OnlyRanks,
    OnlySteps,
    RunId,
    Scheduler,
    StepPattern,
    TracePath,
    question_options,
)
from flagprof.cli.writing import print_json
from flagprof.errors import FlagprofError
from flagprof.model.verdicts import Completeness

if TYPE_CHECKING:
    from flagprof.api.steps import StepsAnswer

_EXIT_CODES = {
    Completeness.COMPLETE: ExitCode.FINE,
    Completeness.LOSSY: ExitCode.CHECK_FAILED,
    Completeness.UNKNOWN: ExitCode.CHECK_CANNOT_TELL,
}


def steps(
    context: typer.Context,
    path: TracePath,
    breakdown: Annotated[
        bool, typer.Option("--breakdown", help="Show where the time goes, for the job, its stages and each rank.")
    ] = False,
    rank: OnlyRanks = None,
    step: OnlySteps = None,
    top: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Ranks to show in full; 0 for all, with every step. JSON has all."),
    ] = None,
    run: RunId = None,
    step_pattern: StepPattern = None,
    check: Annotated[bool, typer.Option("--check", help="Exit 1 if anything is lossy, 3 if it is unknown.")] = False,
    categories: Categories = None,
    scheduler: Scheduler = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Print a running job's steps as they come; as JSON, one a line.")
    ] = False,
    no_cache: NoCache = False,
    as_json: Json = False,
) -> None:
    """Kernels and time for each rank and step, and whether they can be trusted."""
    if follow:
        if step is not None:
            raise FlagprofError("--follow prints every step as it comes. Leave out --step.")
        from flagprof.cli.follow import follow_job

        follow_job(path, run, rank, as_json)
        return
    from flagprof.api.reading import EmptyRunError
    from flagprof.api.steps import StepsAnswer, ask_steps

    try:
        answer = ask_steps(**question_options(context))
    except EmptyRunError as error:  # Its ranks and their caveats are still worth seeing.
        _show(StepsAnswer(error.run), top, breakdown, as_json)
        raise
    _show(answer, top, breakdown, as_json)
    if check:
        raise typer.Exit(_EXIT_CODES[answer.run.completeness])


def _show(answer: StepsAnswer, top: int | None, breakdown: bool, as_json: bool) -> None:
    from flagprof.output.steps import show_steps
    from flagprof.output.text import Page

    if as_json:
        print_json(answer)
    else:
        show_steps(Page(), answer.run, top, answer.breakdown if breakdown else None, answer.rules, answer.stages)
