"""`flagprof explain`."""

from __future__ import annotations

from typing import Annotated

import typer

from flagprof.cli.reading import (
    Categories,
    Json,
    NoCache,
    OnlyRanks,
    OnlySteps,
    RunId,
    Scheduler,
    StepPattern,
    Top,
    TracePath,
    leaving_in_order_on_sigterm,
    question_options,
)
from flagprof.cli.writing import print_json

WhatIf = Annotated[
    list[str] | None,
    typer.Option(
        metavar="WHAT=HOW",
        help="Price a change: gemm=2, kernels=2, kernel:REGEX=2, communication=free, host=free, rank:3=replicas or "
        "stages=even. May be repeated.",
    ),
]
Flops = Annotated[float | None, typer.Option(metavar="N", help="For MFU: the whole job's model FLOPs in a step.")]
Device = Annotated[str | None, typer.Option(metavar="NAME", help="For MFU: take the peak of this GPU, as in H100.")]
PeakTflops = Annotated[float | None, typer.Option(metavar="N", help="For MFU: one GPU's peak, in TFLOP/s.")]


def explain(
    context: typer.Context,
    path: TracePath,
    what_if: WhatIf = None,
    rank: OnlyRanks = None,
    step: OnlySteps = None,
    flops: Flops = None,
    device: Device = None,
    peak_tflops: PeakTflops = None,
    top: Top = 8,
    run: RunId = None,
    step_pattern: StepPattern = None,
    categories: Categories = None,
    scheduler: Scheduler = None,
    no_cache: NoCache = False,
    as_json: Json = False,
) -> None:
    """What to fix first, and what that would gain."""
    from flagprof.api.explain import ask_explain
    from flagprof.output.explain import show_explanation
    from flagprof.output.text import Page

    with leaving_in_order_on_sigterm():
        answer = ask_explain(**question_options(context))
    if as_json:
        print_json(answer)
    else:
        show_explanation(Page(), answer.explanation, top)
