"""The question `report`."""

from __future__ import annotations

import shlex
from dataclasses import dataclass
from pathlib import Path

from flagprof.analysis.diff.compare import Diff, Thresholds, diff
from flagprof.analysis.diff.pairing import check_one_job
from flagprof.analysis.job.layout import stages_of
from flagprof.analysis.narrowing import narrow
from flagprof.analysis.roofline.model import Roofline
from flagprof.analysis.roofline.question import RooflineQuestion
from flagprof.analysis.roofline.roofs import asked_roofs
from flagprof.api import arguments
from flagprof.api.arguments import AnyPath, Numbers, Paths, RunIds
from flagprof.api.collectives import collectives_of_run
from flagprof.api.diff import refuse_duplicates, thresholds_of
from flagprof.api.public import public_function
from flagprof.api.reading import Reader, require_data, warn
from flagprof.api.roofline import roofline_of_counters, roofline_of_run
from flagprof.api.writing import WrittenFile, new_file
from flagprof.errors import FlagprofError
from flagprof.load.counter_files import find_counter_files
from flagprof.load.inputs import spare_inputs
from flagprof.load.shelf import temporary_shelf
from flagprof.model.summary import Run
from flagprof.output.report.page import render, render_counters
from flagprof.output.report.side import Given


@dataclass
class _Side:
    """What one path holds: one run, a baseline's repeats, or only counters."""

    path: Path
    runs: list[Run]
    counters: Roofline | None = None

    @property
    def shown(self) -> Run:
        return self.runs[-1]


def ask_report(
    path: AnyPath,
    new: AnyPath | None = None,
    *,
    output: AnyPath = "report.html",
    rank: Numbers = None,
    step: Numbers = None,
    device: str | None = None,
    base_repeats: Paths | None = None,
    new_repeats: Paths | None = None,
    count_threshold: float = 1,
    kernel_threshold: float = 1,
    wall_threshold: float = 5,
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
    question = RooflineQuestion(
        ranks=arguments.selection("rank", rank),
        steps=arguments.selection("step", step),
        device=arguments.optional_text("device", device),
    )
    asked_roofs(question, None)  # A device that is not known is refused here.
    repeats = [arguments.paths("base_repeats", base_repeats), arguments.paths("new_repeats", new_repeats)]
    thresholds = thresholds_of(count_threshold, kernel_threshold, wall_threshold)
    force = arguments.switch("force", force)
    base_id, new_id = arguments.run_ids("run", run)
    reader = Reader.of(
        step_pattern=step_pattern, no_cache=no_cache, categories=categories, scheduler=scheduler, operators=True
    )
    is_diff = new is not None or bool(new_id)
    if not is_diff and (any(repeats) or thresholds != Thresholds()):
        raise FlagprofError("Repeats and thresholds are for a diff. Give NEW too, or leave them out.")
    refuse_duplicates([base_path, *repeats[0]])
    refuse_duplicates([new_path, *repeats[1]])

    # Reading can take minutes, so it waits until the name is known to be free.
    with new_file(file, force) as partial, temporary_shelf(question.ranks, reader.pool) as shelf:
        sides = [_read(reader.with_shelf(shelf), base_path, base_id, question)]
        if is_diff:
            sides.append(_read(reader.with_shelf(shelf), new_path, new_id, question))
        more = [[each for repeat in paths for each in reader.runs(repeat)] for paths in repeats]
        runs = [each for side in sides for each in side.runs[-1:]] + more[0] + more[1]
        spare_inputs(file, runs, [arguments.optional_path("categories", categories), *_counter_files(reader, sides)])
        if any(side.counters for side in sides):
            page = _page_of_counters(sides, has_repeats=any(repeats))
        else:
            changes = _compare(sides, more, question, thresholds, reader) if is_diff else None
            if not is_diff:
                _check_single_run(_chosen(sides[0].shown, question))
            page = render([_given(reader, side, question) for side in sides], changes, reader.rules)
        partial.write_text(page, encoding="utf-8")
    return WrittenFile.at(file)


report = public_function("report", ask_report)


def _read(reader: Reader, path: Path, run_id: str | None, question: RooflineQuestion) -> _Side:
    try:
        runs = reader.runs(path, run_id)
    except FlagprofError:
        if counters := roofline_of_counters(reader, path, run_id, question):
            return _Side(path, [], counters)
        raise
    if runs[-1].has_data or runs[-1].has_watched_steps:
        return _Side(path, runs)
    return _Side(path, runs, roofline_of_counters(reader, path, run_id, question))


def _chosen(run: Run, question: RooflineQuestion) -> Run:
    return narrow(run, question.ranks, question.steps)


def _counter_files(reader: Reader, sides: list[_Side]) -> list[Path]:
    return [file for side in sides if not side.runs for file in find_counter_files(side.path, None, reader.find)]


def _page_of_counters(sides: list[_Side], has_repeats: bool) -> str:
    rooflines = [side.counters for side in sides if side.counters]
    if has_repeats or len(rooflines) < len(sides):
        raise FlagprofError(
            f"{rooflines[0].path} holds only counters, which have no steps to compare. "
            "Give it alone, or with one other workload of counters."
        )
    return render_counters(rooflines)


def _check_single_run(run: Run) -> None:
    if not run.has_watched_steps:
        require_data(run)
    warn(check_one_job(run))


def _compare(
    sides: list[_Side], repeats: list[list[Run]], question: RooflineQuestion, thresholds: Thresholds, reader: Reader
) -> Diff:
    before, after = sides
    base, new = (
        [_chosen(each, question) for each in side.runs + more] for side, more in zip(sides, repeats, strict=True)
    )
    changes = diff(base, new, thresholds, reader.rules)
    run_id = before.shown.run_id
    if run_id and run_id == after.shown.run_id and before.path == after.path:
        changes.warnings.append(f"Both sides are run {run_id}. Choose PATH's run with --run.")
    if len(base) > 1 or len(new) > 1:
        changes.notes.append(
            "The diff and the breakdown use every repeat. The other sections show the run that they name, "
            "or a baseline's last."
        )
    warn(changes.warnings)
    return changes


def _given(reader: Reader, side: _Side, question: RooflineQuestion) -> Given:
    run = side.shown
    path = str(side.path)
    words = ["flagprof", "export", f"./{path}" if path.startswith("-") else path]
    if run.run_id and run.other_runs:
        words += ["--run", run.run_id]
    if run.step_pattern:
        words += ["--step-pattern", run.step_pattern]
    given = Given(
        _chosen(run, question),
        stages_of(run.ranks),
        device=question.device,
        export_command=shlex.join(words),
        workers=reader.pool,
    )
    try:
        given.collectives = collectives_of_run(narrow(run, None, question.steps), question.ranks)
    except FlagprofError:  # It holds no single collectives, so the page has no such section.
        given.collectives = None
    if run.is_baseline:
        given.why_no_roofline = "A baseline keeps no shapes or counters. Give the run that it was saved from."
        return given
    try:
        given.roofline = roofline_of_run(reader, side.path, run, question)
    except FlagprofError as error:
        given.why_no_roofline = str(error)
    return given
