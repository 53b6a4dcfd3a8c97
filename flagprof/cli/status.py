"""`flagprof status`."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from flagprof.cli.exit_codes import ExitCode
from flagprof.cli.reading import Json, RunId, Scheduler, Top, question_options
from flagprof.cli.writing import Output, print_json
from flagprof.errors import FlagprofError

if TYPE_CHECKING:
    from flagprof.analysis.hang.status import Status
    from flagprof.api.status import StatusAnswer

_FOLLOW_S = 2


def status(
    context: typer.Context,
    path: Annotated[
        Path,
        typer.Argument(metavar="PATH", help="A watched job's run directory, or a folder of Flight Recorder dumps."),
    ],
    follow: Annotated[
        bool, typer.Option("--follow", help="Look again until the job ends, or with --check until it stalls.")
    ] = False,
    check: Annotated[bool, typer.Option("--check", help="Exit 1 on a stall, 3 if one could have gone unseen.")] = False,
    prometheus: Annotated[bool, typer.Option("--prometheus", help="Print a node exporter's text file.")] = False,
    top: Top = 16,
    run: RunId = None,
    attempt: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Look at this attempt of a restarted job, not the latest.")
    ] = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Is the job moving? If not, who holds it, and where is that rank?"""
    from flagprof.api.status import ask_status
    from flagprof.live.tail import await_job

    if prometheus and (as_json or follow):
        raise FlagprofError("--prometheus prints one whole text file. Leave out --json and --follow.")
    if follow:
        await_job(path)
    answer = ask_status(**question_options(context))
    if follow:
        answer = _follow(answer, question_options(context), check, top, as_json)
    elif prometheus:
        from flagprof.output.prometheus import text_file

        print(text_file(answer.status), end="")
    elif as_json:
        print_json(answer)
    else:
        from flagprof.output.status import show_status
        from flagprof.output.text import Page

        show_status(Page(), answer.status, top)
    if check:
        raise typer.Exit(_exit_code(answer.status))


def _exit_code(status: Status) -> ExitCode:
    from flagprof.analysis.hang.status import State

    if status.state is State.STALLED:
        return ExitCode.CHECK_FAILED
    return ExitCode.FINE if status.can_tell else ExitCode.CHECK_CANNOT_TELL


def _follow(first: StatusAnswer, options: dict[str, Any], until_stall: bool, top: int, as_json: bool) -> StatusAnswer:
    """Print the whole answer when it changes, and otherwise one line for each new step. Returns the last."""
    from flagprof.output import json
    from flagprof.output.status import headline, show_status
    from flagprof.output.text import Page

    answer = first
    shown: Status | None = None
    for answer in _answers(first, options, until_stall):
        now = answer.status
        if as_json:
            print(json.dumps(answer.document(), indent=None))
        elif shown is None or (now.state, now.heads, now.is_alive) != (shown.state, shown.heads, shown.is_alive):
            show_status(Page(), now, top)
        elif now.step != shown.step:
            Page().line(headline(now))
        shown = now
    return answer


def _answers(answer: StatusAnswer, options: dict[str, Any], until_stall: bool) -> Iterator[StatusAnswer]:
    from flagprof.api.status import ask_status

    options = options | {"run": answer.status.run_id}
    while True:
        yield answer
        status = answer.status
        is_unread = isinstance(sys.stdout, Output) and sys.stdout.unread
        if not status.is_alive or is_unread or (until_stall and _exit_code(status) is ExitCode.CHECK_FAILED):
            return
        time.sleep(_FOLLOW_S)
        answer = ask_status(**options)
