"""`flagprof demo`."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated

import typer

from flagprof.cli.reading import (
    Json,
)
from flagprof.cli.writing import print_json
from flagprof.errors import say

_ROWS_SHOWN = 6


def demo(
    directory: Annotated[Path, typer.Option("--dir", help="Where the two runs go.")] = Path("flagprof-demo"),
    as_json: Json = False,
) -> None:
    """Profile a small megatron-core GPT twice, once with a slow GELU, and show the diff."""
    from flagprof.demo.runs import train_both

    base, new = train_both(directory)
    say(f"flagprof diff {shlex.quote(str(base))} {shlex.quote(str(new))}")

    from flagprof.api.diff import ask_diff
    from flagprof.output.diff import show_diff
    from flagprof.output.text import Page

    answer = ask_diff(base, new)
    if as_json:
        print_json(answer)
    else:
        show_diff(Page(), answer.diff, _ROWS_SHOWN)
