"""The question `baseline`."""

from __future__ import annotations

from flagprof.analysis.diff.pairing import check_one_job
from flagprof.analysis.narrowing import narrow
from flagprof.api import arguments
from flagprof.api.arguments import AnyPath, Numbers, Paths
from flagprof.api.public import public_function
from flagprof.api.reading import Reader, require_data, warn
from flagprof.api.writing import WrittenFile, new_file
from flagprof.errors import FlagprofError
from flagprof.load.inputs import spare_inputs
from flagprof.model.summary import Run
from flagprof.model.verdicts import Completeness
from flagprof.store.baseline import encode


def ask_baseline(
    paths: Paths,
    *,
    output: AnyPath,
    rank: Numbers = None,
    force: bool = False,
    run: str | None = None,
    step_pattern: str | None = None,
    scheduler: str | None = None,
    no_cache: bool = False,
) -> WrittenFile:
    """Save what `diff` needs of a run, or of repeats of one, as one small file."""
    sources = arguments.paths("paths", paths)
    if not sources:
        raise FlagprofError("There is nothing to save. Give the path of a run, or those of its repeats.")
    file = arguments.path("output", output)
    ranks = arguments.selection("rank", rank)
    force = arguments.switch("force", force)
    run_id = arguments.optional_text("run", run)
    reader = Reader.of(step_pattern=step_pattern, no_cache=no_cache, scheduler=scheduler, operators=True)

    whole = [each for source in sources for each in reader.runs(source, run_id)]
    chosen = [narrow(each, ranks, None) for each in whole]
    for each in chosen:
        _check_fitness(each)
    spare_inputs(file, whole)
    with new_file(file, force) as partial:
        partial.write_bytes(encode(chosen))
    return WrittenFile.at(file)


baseline = public_function("baseline", ask_baseline)


def _check_fitness(run: Run) -> None:
    """Refuse a run that no gate could rest on, and warn of one on which a gate may be unable to tell."""
    require_data(run)
    check_one_job(run)
    if run.completeness is Completeness.LOSSY:
        raise FlagprofError(f"{run.path} is lossy, so it is no baseline. `flagprof steps` says why; capture again.")
    if run.completeness is not Completeness.COMPLETE:
        warn([f"The completeness of {run.path} is unknown. `flagprof steps` says why."])
    if all(len(rank.counted_steps) < 2 for rank in run.ranks):
        warn([f"{run.path} has fewer than two steps, so a gate may be unable to tell."])
