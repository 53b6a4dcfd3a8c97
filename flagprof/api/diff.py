"""The question `diff`."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flagprof.analysis.diff import compare
from flagprof.analysis.narrowing import Selection, against_the_rest, narrow
from flagprof.api import arguments
from flagprof.api.arguments import AnyPath, Numbers, Paths, RunIds
from flagprof.api.public import public_function
from flagprof.api.reading import Reader, warn
from flagprof.errors import FlagprofError
from flagprof.model.summary import Run
from flagprof.output import json


@dataclass
class DiffAnswer:
    diff: compare.Diff

    def document(self) -> dict[str, Any]:
        return json.diff(self.diff)


def ask_diff(
    base: AnyPath,
    new: AnyPath | None = None,
    *,
    base_repeats: Paths | None = None,
    new_repeats: Paths | None = None,
    base_step: Numbers = None,
    new_step: Numbers = None,
    base_rank: Numbers = None,
    new_rank: Numbers = None,
    count_threshold: float = 1,
    kernel_threshold: float = 1,
    wall_threshold: float = 5,
    run: RunIds = None,
    step_pattern: str | None = None,
    categories: AnyPath | None = None,
    scheduler: str | None = None,
    no_cache: bool = False,
) -> DiffAnswer:
    """What changed from `base` to `new`, by how much, and whether that is beyond the noise.

    Without `new`, it compares runs, ranks or steps within `base`.
    """
    base_path = arguments.path("base", base)
    new_path = arguments.optional_path("new", new) or base_path
    more_base = arguments.paths("base_repeats", base_repeats)
    more_new = arguments.paths("new_repeats", new_repeats)
    base_id, new_id = arguments.run_ids("run", run)
    of_base = Selection(arguments.selection("rank", base_rank), arguments.selection("step", base_step))
    of_new = Selection(arguments.selection("rank", new_rank), arguments.selection("step", new_step))
    thresholds = thresholds_of(count_threshold, kernel_threshold, wall_threshold)
    is_within_base = new is None
    selections_differ = of_base != of_new
    if is_within_base and not selections_differ and not base_id:
        raise FlagprofError(
            "There is nothing to compare BASE with. Give NEW, or choose steps or ranks, as in --new-step 12."
        )
    refuse_duplicates([base_path, *more_base])
    refuse_duplicates([new_path, *more_new])
    if is_within_base and selections_differ:
        new_id = new_id or base_id

    reader = Reader.of(
        step_pattern=step_pattern, no_cache=no_cache, categories=categories, scheduler=scheduler, operators=True
    )
    before = _read_side(reader, base_path, base_id, more_base)
    after = _read_side(reader, new_path, new_id, more_new)
    run_id = before[0].run_id
    if run_id and run_id == after[0].run_id and base_path == new_path and not selections_differ:
        warn([f"Both sides are run {run_id}. Choose BASE's run with --run."])
    if is_within_base and new_id == base_id:
        of_base, of_new = against_the_rest(before[0], of_base, of_new)
    result = compare.diff(
        [narrow(each, of_base.ranks, of_base.steps) for each in before],
        [narrow(each, of_new.ranks, of_new.steps) for each in after],
        thresholds,
        reader.rules,
    )
    warn(result.warnings)
    return DiffAnswer(result)


diff = public_function("diff", ask_diff)


def thresholds_of(count: float, kernel: float, wall: float) -> compare.Thresholds:
    return compare.Thresholds(
        count=arguments.number("count_threshold", count, minimum=0),
        kernel_percent=arguments.number("kernel_threshold", kernel, minimum=0),
        wall_percent=arguments.number("wall_threshold", wall, minimum=0),
    )


def refuse_duplicates(side: list[Path]) -> None:
    if len({os.path.realpath(path) for path in side}) < len(side):
        raise FlagprofError("One path is given twice on a side, which is no repeat. Give each run once.")


def _read_side(reader: Reader, path: Path, run_id: str | None, repeats: list[Path]) -> list[Run]:
    runs = reader.runs(path, run_id)
    for repeat in repeats:
        runs += reader.runs(repeat)
    return runs
