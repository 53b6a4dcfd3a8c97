from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flagprof.cli.reading import (
    Categories,
    Json,
    NoCache,
    OnlyRanks,
    Reader,
    RunIds,
    Scheduler,
    StepPattern,
    TracePath,
    both_run_ids,
    require_data,
)
from flagprof.cli.writing import Force, write_new
from flagprof.errors import FlagprofError, say

if TYPE_CHECKING:
    from flagprof.load.options import LoadOptions
    from flagprof.output.report.page import Plot


def report(
    path: TracePath,
    new: Annotated[Path | None, typer.Argument(help="A run to compare with PATH, which is then the base.")] = None,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The HTML file to write.")] = Path(
        "report.html"
    ),
    rank: OnlyRanks = None,
    force: Force = False,
    run: RunIds = None,
    step_pattern: StepPattern = None,
    categories: Categories = None,
    scheduler: Scheduler = None,
    no_cache: NoCache = False,
    as_json: Json = False,
) -> None:
    """One HTML page about a run, or about what changed between two. It opens offline."""
    from flagprof.analysis.diff.compare import Thresholds, diff
    from flagprof.analysis.diff.pairing import check_one_job
    from flagprof.analysis.narrowing import narrow
    from flagprof.load.inputs import spare_inputs
    from flagprof.output.report.page import render

    base_id, new_id = both_run_ids(run)
    sources = [(path, base_id)] + [(new or path, new_id)] * bool(new or new_id)
    reader = Reader(step_pattern, no_cache, categories, scheduler, operators=True)

    def write(partial: Path) -> None:
        """Reading can take minutes, so it waits until the output's name is known to be free."""
        if len(sources) == 1:
            whole = [reader.run(path, base_id)]
            runs, result = [narrow(whole[0], rank, None)], None
            if not runs[0].has_watched_steps:
                require_data(runs[0])
            for warning in check_one_job(runs[0]):
                say(f"WARNING: {warning}")
        else:
            sides = [reader.runs(*source) for source in sources]
            whole = [side[-1] for side in sides]
            before, after = ([narrow(each, rank, None) for each in side] for side in sides)
            runs, result = [before[-1], after[-1]], diff(before, after, Thresholds())
            if runs[0].run_id and runs[0].run_id == runs[1].run_id and path == (new or path):
                result.warnings.append(f"Both sides are run {runs[0].run_id}. Choose PATH's run with --run.")
            if len(before) > 1 or len(after) > 1:
                result.notes.append("The diff uses every repeat. The other sections show the last of each side.")
            for warning in result.warnings:
                say(f"WARNING: {warning}")
        spare_inputs(output, whole, [categories])
        plots = [_roofline(each, replace(reader.options, run=run_id), rank) for each, run_id in sources]
        partial.write_text(render(runs, plots, result, reader.options.summary.categories), encoding="utf-8")

    write_new(output, force, as_json, write)


def _roofline(path: Path, options: LoadOptions, ranks: str | None) -> Plot:
    from flagprof.api.roofline import Question, load_roofline
    from flagprof.output.report.page import Plot
    from flagprof.store.baseline import is_baseline

    if is_baseline(path):
        return Plot(reason="A baseline keeps no shapes or counters. Give the run that it was saved from.")
    try:
        return Plot.of(load_roofline(path, Question(ranks=ranks, options=options)))
    except FlagprofError as error:
        return Plot(reason=str(error))
