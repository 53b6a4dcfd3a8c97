"""`flagprof roofline`."""

from __future__ import annotations

import os
import sys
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
    Top,
    question_options,
)
from flagprof.cli.writing import Force, describe_file, print_json
from flagprof.errors import FlagprofError
from flagprof.model.choices import MemoryLevel


def roofline(
    context: typer.Context,
    path: Annotated[
        Path, typer.Argument(metavar="PATH", help="Counters (a workload or a file), a run directory, or torch traces.")
    ],
    dispatch: Annotated[
        list[str] | None, typer.Option(metavar="ID...", help="Only these dispatches, as in 31 5 or 0-7,56.")
    ] = None,
    kernel: Annotated[
        str | None, typer.Option(metavar="PATTERN", help="Only names with this text, or this regular expression.")
    ] = None,
    step: OnlySteps = None,
    rank: OnlyRanks = None,
    mem_level: Annotated[
        MemoryLevel, typer.Option(case_sensitive=False, help="Whose bytes to count.")
    ] = MemoryLevel.HBM,
    by_kernel: Annotated[bool, typer.Option("--by-kernel", help="Add up the dispatches of each kernel.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Draw it, as .pdf, .png or .svg.")
    ] = None,
    kernel_trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Take durations from this CSV kernel trace of rocprofv3's.")
    ] = None,
    arch: Annotated[str | None, typer.Option(metavar="GFX", help="The architecture, where no file names it.")] = None,
    causal: Annotated[bool, typer.Option("--causal", help="Model attention with a causal mask.")] = False,
    roofs: Annotated[Path | None, typer.Option(metavar="FILE", help="Take the roofs from this roofline.csv.")] = None,
    device: Annotated[str | None, typer.Option(metavar="NAME", help="Take this GPU's roofs, as in MI300X.")] = None,
    peak_tflops: Annotated[float | None, typer.Option(metavar="N", help="The compute roof, for every type.")] = None,
    peak_gbps: Annotated[float | None, typer.Option(metavar="N", help="The memory level's roof, in GB/s.")] = None,
    top: Top = 25,
    run: RunId = None,
    step_pattern: StepPattern = None,
    scheduler: Scheduler = None,
    no_cache: NoCache = False,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Where each dispatch, kernel or operator sits under the GPU's roofs."""
    path, dispatches = _path_and_dispatches(path, dispatch or [], context.args)

    from flagprof.api.roofline import ask_roofline
    from flagprof.output.roofline import show_roofline
    from flagprof.output.text import Page

    options = question_options(context)
    options.update(path=path, dispatch=dispatches or None)
    answer = ask_roofline(**options)
    if answer.picture:
        print(describe_file(answer.picture), file=sys.stderr)
    if as_json:
        print_json(answer)
    else:
        show_roofline(Page(), answer.roofline, top)


def _path_and_dispatches(path: Path, dispatches: list[str], extra_words: list[str]) -> tuple[Path, list[str]]:
    """Typer gives a flag one value. The further ones of `--dispatch 31 5` arrive as extra words."""
    if not extra_words:
        return path, dispatches
    if not dispatches:
        raise FlagprofError(f"{extra_words[0]} is one path too many. Give one, and dispatches after --dispatch.")
    *other_words, last_word = extra_words
    if not os.path.lexists(path) and os.path.lexists(last_word):  # In `--dispatch 31 5 PATH`, 5 was taken for the path.
        return Path(last_word), [*dispatches, str(path), *other_words]
    return path, [*dispatches, *extra_words]
