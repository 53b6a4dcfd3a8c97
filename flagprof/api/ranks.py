"""The question `ranks`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from flagprof.analysis.job.ranks import Comparison, compare_ranks
from flagprof.analysis.narrowing import narrow
from flagprof.api import arguments
from flagprof.api.arguments import AnyPath, Numbers
from flagprof.api.public import public_function
from flagprof.api.reading import Reader, warn
from flagprof.model.summary import Detail
from flagprof.output import json


@dataclass
class RanksAnswer:
    comparison: Comparison

    def document(self) -> dict[str, Any]:
        return json.ranks(self.comparison)


def ask_ranks(
    path: AnyPath,
    *,
    step: Numbers = None,
    run: str | None = None,
    step_pattern: str | None = None,
    categories: AnyPath | None = None,
    scheduler: str | None = None,
    no_cache: bool = False,
) -> RanksAnswer:
    """Which rank or stage holds the others up, and why."""
    steps = arguments.selection("step", step)
    reader = Reader.of(
        step_pattern=step_pattern,
        no_cache=no_cache,
        categories=categories,
        scheduler=scheduler,
        operators=True,
        detail=Detail.WORK,
    )
    whole = reader.run(arguments.path("path", path), arguments.optional_text("run", run))
    comparison = compare_ranks(narrow(whole, None, steps))
    warn(comparison.warnings)
    return RanksAnswer(comparison)


ranks = public_function("ranks", ask_ranks)
