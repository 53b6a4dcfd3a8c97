"""The question `ranks`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from flagprof.analysis.job.ranks import Comparison, compare_ranks
from flagprof.api import arguments
from flagprof.api.arguments import AnyPath
from flagprof.api.public import public_function
from flagprof.api.reading import Reader, warn
from flagprof.output import json


@dataclass
class RanksAnswer:
    comparison: Comparison

    def document(self) -> dict[str, Any]:
        return json.ranks(self.comparison)


def ask_ranks(
    path: AnyPath,
    *,
    run: str | None = None,
    step_pattern: str | None = None,
    categories: AnyPath | None = None,
    scheduler: str | None = None,
    no_cache: bool = False,
) -> RanksAnswer:
    """Which rank holds the others up, and why."""
    reader = Reader.of(step_pattern=step_pattern, no_cache=no_cache, categories=categories, scheduler=scheduler)
    comparison = compare_ranks(reader.run(arguments.path("path", path), arguments.optional_text("run", run)))
    warn(comparison.warnings)
    return RanksAnswer(comparison)


ranks = public_function("ranks", ask_ranks)
