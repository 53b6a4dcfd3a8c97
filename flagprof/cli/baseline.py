from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from flagprof.cli.reading import (
    Json,
    NoCache,
    OnlyRanks,
    Reader,
    RunId,
    Scheduler,
    StepPattern,
    require_data,
)
from flagprof.cli.writing import Force, write_new
from flagprof.errors import FlagprofError, say


def baseline(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="A run, or repeats of one.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The JSON file to write.")],
    rank: OnlyRanks = None,
    force: Force = False,
    run: RunId = None,
    step_pattern: StepPattern = None,
    scheduler: Scheduler = None,
    no_cache: NoCache = False,
    as_json: Json = False,
) -> None:
    """Save what `diff` needs of a run as one small file, fit to commit."""
    from flagprof.analysis.diff.pairing import check_one_job
    from flagprof.analysis.narrowing import narrow
    from flagprof.load.inputs import spare_inputs
    from flagprof.store.baseline import encode

    reader = Reader(step_pattern, no_cache, None, scheduler, operators=True)
    whole = [each for path in paths for each in reader.runs(path, run)]
    runs = [narrow(each, rank, None) for each in whole]
    for each in runs:
        require_data(each)
        check_one_job(each)
        if each.completeness == "lossy":
            raise FlagprofError(
                f"{each.path} is lossy, so it is no baseline. `flagprof steps` says why; capture again."
            )
        if each.completeness != "complete":
            say(f"WARNING: The completeness of {each.path} is unknown. `flagprof steps` says why.")
        if max(len(one.counted_steps) for one in each.ranks) < 2:
            say(f"WARNING: {each.path} has fewer than two steps, so a gate may be unable to tell.")
    spare_inputs(output, whole)
    write_new(output, force, as_json, lambda path: path.write_bytes(encode(runs)))
