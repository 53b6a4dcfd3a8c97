from __future__ import annotations

import contextlib
import os
import sys
from dataclasses import replace
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from flagprof.cli.reading import Json, NoCache, OnlyRanks, OnlySteps, Reader, RunId, StepPattern, Top
from flagprof.cli.writing import Force, write_new
from flagprof.errors import FlagprofError


class Level(str, Enum):
    HBM = "HBM"
    L2 = "L2"
    L1 = "L1"
    LDS = "LDS"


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
    mem_level: Annotated[Level, typer.Option(case_sensitive=False, help="Whose bytes to count.")] = Level.HBM,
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
    no_cache: NoCache = False,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Where each dispatch, kernel or operator sits under the GPU's roofs."""
    more = context.args
    if more and not dispatch:
        raise FlagprofError(f"{more[0]} is one path too many. Give one, and dispatches after --dispatch.")
    if more and not os.path.lexists(path) and os.path.lexists(more[-1]):  # As in --dispatch 31 5 PATH.
        path, more = Path(more[-1]), [str(path), *more[:-1]]
    options = replace(Reader(step_pattern, no_cache, None, None, operators=True).options, run=run)

    from flagprof.api.roofline import Question, load_roofline
    from flagprof.output import json
    from flagprof.output.roofline import document, show_roofline
    from flagprof.output.text import Page

    question = Question(
        dispatches=(*(dispatch or ()), *more),
        kernel=kernel,
        steps=step,
        ranks=rank,
        level=mem_level.value,
        by_kernel=by_kernel,
        causal=causal,
        kernel_trace=kernel_trace,
        arch=arch,
        device=device,
        roofs=roofs,
        peak_tflops=peak_tflops,
        peak_gbps=peak_gbps,
        options=options,
    )
    result = load_roofline(path, question)
    if output:
        from flagprof.output.roofline_plot import plot

        if not result.drawable and not result.roofs.source:
            raise FlagprofError(f"{path} gives no point and no roof to draw. Leave out -o to see what it holds.")
        picture = plot(result, output.suffix[1:].lower())
        with contextlib.redirect_stdout(sys.stderr):
            write_new(output, force, False, lambda partial: partial.write_bytes(picture))
    if as_json:
        print(json.dumps(document(result)))
    else:
        show_roofline(Page(), result, top)
