"""`flagprof trigger`."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flagprof.cli.reading import Json, RunId
from flagprof.errors import FlagprofError, printable, say

if TYPE_CHECKING:
    from flagprof.config.selection import Window
    from flagprof.live.trigger import Reply, ReplyState


def trigger(
    path: Annotated[Path, typer.Argument(metavar="RUN_DIR", help="The run directory of a job with profile_watch on.")],
    steps: Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help="How many steps to capture.")] = 2,
    ranks: Annotated[
        str | None, typer.Option(metavar="N", help="Which ranks to ask, as in 0-7,56. [default: all that are watched]")
    ] = None,
    lead: Annotated[
        float, typer.Option(min=0, max=1e6, metavar="SECONDS", help="How long the disk may take to show the request.")
    ] = 3,
    timeout: Annotated[float, typer.Option(min=0, metavar="SECONDS", help="How long to wait for the capture.")] = 600,
    run: RunId = None,
    as_json: Json = False,
) -> None:
    """Capture the next steps of a running job, through a disk that its ranks see."""
    from flagprof.config.selection import Window, abridged
    from flagprof.live.sending import send_request
    from flagprof.live.tail import open_tails
    from flagprof.live.trigger import await_replies, choose, stall_warning
    from flagprof.load.workers import Pool
    from flagprof.output.progress import progress_bar

    pool = Pool(progress_bar=progress_bar)
    watched = open_tails(path, run)
    if earlier_stall := stall_warning(watched, pool):
        say(f"WARNING: {earlier_stall}")
    tails = choose(watched, ranks)
    run_id = tails[0].manifest.run_id
    request = send_request(tails, steps, lead, pool)
    window = Window(request.start, request.end)
    say(f"Asked rank(s) {abridged(tail.rank for tail in tails)} of run {run_id} for {window}.")
    replies = await_replies(tails, request, timeout)
    if as_json:
        _print_json(window, replies)
    else:
        _print_lines(window, replies)
    if missed := [reply for reply in replies if not reply.has_landed]:
        missed_ranks = abridged(reply.rank for reply in missed)
        message = f"The capture has not landed on rank(s) {missed_ranks}: {missed[0].reason}."
        stall = stall_warning(watched, pool)
        raise FlagprofError(f"{message} {stall}" if stall else message)
    say(f"See it with: flagprof steps {shlex.quote(str(path))} --run {run_id}")


def _print_json(window: Window, replies: list[Reply]) -> None:
    from flagprof.output import json

    listed = [{"rank": reply.rank, "state": reply.state, "reason": reply.reason or None} for reply in replies]
    print(json.dumps({"start": window.start, "end": window.end, "ranks": listed}))


def _print_lines(window: Window, replies: list[Reply]) -> None:
    """Ranks that gave the same reply share a line."""
    from flagprof.config.selection import abridged

    ranks_by_reply: dict[tuple[ReplyState, str], list[int]] = {}
    for reply in replies:
        ranks_by_reply.setdefault((reply.state, reply.reason), []).append(reply.rank)
    for (state, reason), ranks in ranks_by_reply.items():
        line = f"Rank(s) {abridged(ranks)}: {window} {state}"
        if reason:
            line += f": {reason}"
        print(printable(line))
