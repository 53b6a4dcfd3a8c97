from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flagprof.cli.reading import Categories, Json, NoCache, Reader, RunIds, Scheduler, StepPattern, Top, both_run_ids
from flagprof.errors import FlagprofError, say

if TYPE_CHECKING:
    from flagprof.model.summary import Run

_CHECK_CODES = {"regression": 1, "inconclusive": 3}
_Numbers = Annotated[str | None, typer.Option(metavar="N", help="Only these on that side, as in 12 or 0-3,8.")]


def diff(
    base: Annotated[Path, typer.Argument(help="The run directory, folder, trace or baseline to compare against.")],
    new: Annotated[
        Path | None, typer.Argument(help="The one that may have changed. Leave it out to compare within BASE.")
    ] = None,
    more_base: Annotated[list[Path] | None, typer.Option("--base", metavar="PATH", help="A repeat of BASE.")] = None,
    more_new: Annotated[list[Path] | None, typer.Option("--new", metavar="PATH", help="A repeat of NEW.")] = None,
    base_step: _Numbers = None,
    new_step: _Numbers = None,
    base_rank: _Numbers = None,
    new_rank: _Numbers = None,
    check: Annotated[bool, typer.Option("--check", help="Exit 1 on a regression, 3 where it cannot tell.")] = False,
    count_threshold: Annotated[float, typer.Option(min=0, metavar="N", help="The fewest kernels that count.")] = 1,
    kernel_threshold: Annotated[
        float, typer.Option(min=0, metavar="PERCENT", help="The smallest change in kernel time that counts.")
    ] = 1,
    wall_threshold: Annotated[
        float, typer.Option(min=0, metavar="PERCENT", help="The smallest change in wall time that counts.")
    ] = 5,
    top: Top = 8,
    run: RunIds = None,
    step_pattern: StepPattern = None,
    categories: Categories = None,
    scheduler: Scheduler = None,
    no_cache: NoCache = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")] = False,
    as_json: Json = False,
) -> None:
    """What changed, by how much, and whether that is beyond the noise."""
    from flagprof.analysis.diff import compare as analysis
    from flagprof.analysis.narrowing import narrow
    from flagprof.output import json
    from flagprof.output.diff import show_diff
    from flagprof.output.markdown import diff as as_markdown
    from flagprof.output.text import Page

    base_id, new_id = both_run_ids(run)
    narrowed = (base_step, base_rank) != (new_step, new_rank)
    if new is None and not (narrowed or base_id):
        raise FlagprofError(
            "There is nothing to compare BASE with. Give NEW, or choose steps or ranks, as in --new-step 12."
        )
    for side in ([base, *(more_base or ())], [new or base, *(more_new or ())]):
        if len({os.path.realpath(path) for path in side}) < len(side):
            raise FlagprofError("One path is given twice on a side, which is no repeat. Give each run once.")
    if new is None and narrowed:
        new_id = new_id or base_id
    reader = Reader(step_pattern, no_cache, categories, scheduler, operators=True)
    before = reader.runs(base, base_id) + [each for path in more_base or () for each in reader.runs(path)]
    after = reader.runs(new or base, new_id) + [each for path in more_new or () for each in reader.runs(path)]
    if not narrowed and before[0].run_id and before[0].run_id == after[0].run_id and base == (new or base):
        say(f"WARNING: Both sides are run {before[0].run_id}. Choose BASE's run with --run.")
    if new is None and new_id == base_id:  # What is chosen on one side only is compared with the rest.
        if base_rank == new_rank:
            base_step, new_step = _against_rest(before[0], "step", base_step, new_step)
        base_rank, new_rank = _against_rest(before[0], "rank", base_rank, new_rank)
    result = analysis.diff(
        [narrow(each, base_rank, base_step) for each in before],
        [narrow(each, new_rank, new_step) for each in after],
        analysis.Thresholds(count_threshold, kernel_threshold, wall_threshold),
    )
    for warning in result.warnings:
        say(f"WARNING: {warning}")
    if as_json:
        print(json.dumps(json.diff(result)))
    elif markdown:
        print(as_markdown(result, top))
    else:
        show_diff(Page(), result, top)
    if check:
        raise typer.Exit(_CHECK_CODES.get(result.verdict, 0))


def _against_rest(run: Run, noun: str, base: str | None, new: str | None) -> tuple[str | None, str | None]:
    from flagprof.analysis.narrowing import all_but

    return base or (new and all_but(run, noun, new)), new or (base and all_but(run, noun, base))
