"""The question `report`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from flagprof.analysis.diff.compare import Diff, Thresholds, diff
from flagprof.analysis.diff.pairing import check_one_job
from flagprof.analysis.narrowing import narrow
from flagprof.analysis.roofline.question import RooflineQuestion
from flagprof.api import arguments
from flagprof.api.arguments import AnyPath, Numbers, RunIds
from flagprof.api.public import public_function
from flagprof.api.reading import Reader, require_data, warn
from flagprof.api.roofline import roofline_of_run
from flagprof.api.writing import WrittenFile, new_file
from flagprof.errors import FlagprofError
from flagprof.load.inputs import spare_inputs
from flagprof.model.categories import Rules
from flagprof.model.summary import Run
from flagprof.output.report.page import Plot, render


@dataclass
class _Side:
    """What one path holds: one run, or a baseline's repeats."""

    path: Path
    runs: list[Run]

    @property
    def last(self) -> Run:
        return self.runs[-1]


def ask_report(
    path: AnyPath,
    new: AnyPath | None = None,
    *,
    output: AnyPath = "report.html",
    rank: Numbers = None,
    force: bool = False,
    run: RunIds = None,
    step_pattern: str | None = None,
    categories: AnyPath | None = None,
    scheduler: str | None = None,
    no_cache: bool = False,
) -> WrittenFile:
    """Write one HTML page about a run, or about what changed between two."""
    base_path = arguments.path("path", path)
    new_path = arguments.optional_path("new", new) or base_path
    file = arguments.path("output", output)
    ranks = arguments.selection("rank", rank)
    force = arguments.switch("force", force)
    base_id, new_id = arguments.run_ids("run", run)
    reader = Reader.of(
        step_pattern=step_pattern, no_cache=no_cache, categories=categories, scheduler=scheduler, operators=True
    )

    with new_file(file, force) as partial:  # Reading can take minutes, so it waits until the name is known to be free.
        if new is None and not new_id:
            sides = [_Side(base_path, [reader.run(base_path, base_id)])]
            _check_single_run(narrow(sides[0].last, ranks, None))
            changes = None
        else:
            before = _Side(base_path, reader.runs(base_path, base_id))
            after = _Side(new_path, reader.runs(new_path, new_id))
            sides = [before, after]
            changes = _compare(before, after, ranks, reader.rules)
        spare_inputs(file, [side.last for side in sides], [arguments.optional_path("categories", categories)])
        shown = [narrow(side.last, ranks, None) for side in sides]
        plots = [_plot_roofline(reader, side, ranks) for side in sides]
        partial.write_text(render(shown, plots, changes, reader.rules), encoding="utf-8")
    return WrittenFile.at(file)


report = public_function("report", ask_report)


def _check_single_run(run: Run) -> None:
    if not run.has_watched_steps:
        require_data(run)
    warn(check_one_job(run))


def _compare(before: _Side, after: _Side, ranks: str | None, rules: Rules) -> Diff:
    changes = diff(
        [narrow(each, ranks, None) for each in before.runs],
        [narrow(each, ranks, None) for each in after.runs],
        Thresholds(),
        rules,
    )
    run_id = before.last.run_id
    if run_id and run_id == after.last.run_id and before.path == after.path:
        changes.warnings.append(f"Both sides are run {run_id}. Choose PATH's run with --run.")
    if len(before.runs) > 1 or len(after.runs) > 1:
        changes.notes.append("The diff uses every repeat. The other sections show the last of each side.")
    warn(changes.warnings)
    return changes


def _plot_roofline(reader: Reader, side: _Side, ranks: str | None) -> Plot:
    if side.last.is_baseline:
        return Plot(reason="A baseline keeps no shapes or counters. Give the run that it was saved from.")
    try:
        return Plot.of(roofline_of_run(reader, side.path, side.last, RooflineQuestion(ranks=ranks)))
    except FlagprofError as error:
        return Plot(reason=str(error))
