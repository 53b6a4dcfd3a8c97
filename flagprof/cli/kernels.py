from __future__ import annotations

from enum import Enum
from typing import Annotated

import typer

from flagprof.cli.reading import (
    Categories,
    Json,
    NoCache,
    OnlyRanks,
    OnlySteps,
    Reader,
    RunId,
    Scheduler,
    StepPattern,
    Top,
    TracePath,
    require_data,
)


class By(str, Enum):
    kernel = "kernel"
    category = "category"
    operator = "operator"


def kernels(
    path: TracePath,
    by: Annotated[By, typer.Option(help="operator gives each operator's kernels, with shapes and dtypes.")] = By.kernel,
    rank: OnlyRanks = None,
    step: OnlySteps = None,
    top: Top = 25,
    run: RunId = None,
    step_pattern: StepPattern = None,
    categories: Categories = None,
    scheduler: Scheduler = None,
    no_cache: NoCache = False,
    as_json: Json = False,
) -> None:
    """The flat profile: calls and time for each kernel, or for each operator where there is no GPU."""
    from flagprof.analysis.flat import flat_profile
    from flagprof.analysis.narrowing import narrow
    from flagprof.output import json
    from flagprof.output.kernels import show_kernels
    from flagprof.output.text import Page

    reader = Reader(step_pattern, no_cache, categories, scheduler, operators=by is By.operator)
    result = narrow(reader.run(path, run), rank, step)
    require_data(result)
    profile = flat_profile(result.ranks, by.value, reader.options.summary.categories)
    if as_json:
        print(json.dumps(json.kernels(result, profile)))
    else:
        show_kernels(Page(), result, profile, top)
