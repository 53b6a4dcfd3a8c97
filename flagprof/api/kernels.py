"""The question `kernels`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from flagprof.analysis.flat import FlatProfile, flat_profile
from flagprof.analysis.narrowing import narrow
from flagprof.api import arguments
from flagprof.api.arguments import AnyPath, Numbers
from flagprof.api.public import public_function
from flagprof.api.reading import Reader, require_data
from flagprof.model.choices import Grouping
from flagprof.model.summary import Run
from flagprof.output import json


@dataclass
class KernelsAnswer:
    run: Run
    profile: FlatProfile

    def document(self) -> dict[str, Any]:
        return json.kernels(self.run, self.profile)


def ask_kernels(
    path: AnyPath,
    *,
    by: str = "kernel",
    rank: Numbers = None,
    step: Numbers = None,
    run: str | None = None,
    step_pattern: str | None = None,
    categories: AnyPath | None = None,
    scheduler: str | None = None,
    no_cache: bool = False,
) -> KernelsAnswer:
    """The flat profile, by `kernel`, `category`, `operator`, `module` or `range`."""
    grouping = arguments.choice("by", by, Grouping)
    ranks = arguments.selection("rank", rank)
    steps = arguments.selection("step", step)
    reader = Reader.of(
        step_pattern=step_pattern,
        no_cache=no_cache,
        categories=categories,
        scheduler=scheduler,
        operators=grouping not in (Grouping.KERNEL, Grouping.CATEGORY),
    )
    whole = reader.for_ranks(ranks).run(arguments.path("path", path), arguments.optional_text("run", run))
    chosen = narrow(whole, ranks, steps)
    require_data(chosen)
    return KernelsAnswer(chosen, flat_profile(chosen.ranks, grouping, reader.rules))


kernels = public_function("kernels", ask_kernels)
