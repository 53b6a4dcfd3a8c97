from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated

import typer

from flagprof.cli.reading import Json, RunId
from flagprof.errors import FlagprofError, printable, say


def trigger(
    path: Annotated[Path, typer.Argument(metavar="RUN_DIR", help="The run directory of a job with profile_watch on.")],
    steps: Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help="How many steps to capture.")] = 2,
    ranks: Annotated[
        str | None, typer.Option(metavar="N", help="As in 0-7,56. [default: all that are watched]")
    ] = None,
    lead: Annotated[
        float, typer.Option(min=0, max=1e6, metavar="SECONDS", help="How long the disk may take to show the request.")
    ] = 3,
    timeout: Annotated[float, typer.Option(min=0, metavar="SECONDS", help="How long to wait for the capture.")] = 600,
    run: RunId = None,
    as_json: Json = False,
) -> None:
    """Capture the next steps of a running job, through a disk that its ranks see."""
    from flagprof.config.selection import compact
    from flagprof.live import trigger as asking
    from flagprof.live.tail import open_tails
    from flagprof.output import json

    tails = asking.choose(open_tails(path, run), ranks)
    window = asking.plan_window(tails, steps, lead)
    request = asking.send_request(tails, window)
    say(f"Asked rank(s) {compact(tail.rank for tail in tails)} of run {tails[0].manifest.run_id} for {window}.")
    replies = asking.await_replies(tails, request, timeout)
    alike: dict[tuple[str, str], list[int]] = {}
    for each in replies:
        alike.setdefault((each.state, each.reason), []).append(each.rank)
    if as_json:
        listed = [{"rank": each.rank, "state": each.state, "reason": each.reason or None} for each in replies]
        print(json.dumps({"start": window.start, "end": window.end, "ranks": listed}))
    for (state, reason), numbers in () if as_json else alike.items():
        print(printable(f"Rank(s) {compact(numbers)}: {window} {state}{f': {reason}' * bool(reason)}"))
    if missed := [each for each in replies if not each.has_landed]:
        raise FlagprofError(
            f"The capture has not landed on rank(s) {compact(e.rank for e in missed)}: {missed[0].reason}."
        )
    say(f"See it with: flagprof steps {shlex.quote(str(path))} --run {tails[0].manifest.run_id}")
