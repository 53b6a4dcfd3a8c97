from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from flagprof.cli.reading import Json
from flagprof.errors import say

_STANDARD_OUTPUT = 1
_STANDARD_ERROR = 2


def run(
    config: Annotated[Path, typer.Argument(help="The experiment's YAML file.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(help="Hydra overrides, such as train.model.profile_ranks=[0,8].")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the settings, print each rank's command and steps, and stop.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Train under torchrun, with profiling. The exit status is torchrun's."""
    from flagprof.output import json
    from flagprof.runner import description
    from flagprof.runner.job import prepare
    from flagprof.runner.launcher import launch, rehearse

    job = prepare(config, overrides or [])
    for warning in job.warnings:
        say(f"WARNING: {warning}")
    if dry_run or job.dry_run:
        rehearse(job)
        if as_json:
            print(json.dumps(description.as_document(job)))
        else:
            print(description.as_text(job))
        return
    trainers_output = _STANDARD_ERROR if as_json else _STANDARD_OUTPUT  # JSON stands alone on standard output.
    status = launch(job, trainers_output)
    if as_json:
        print(json.dumps(description.as_document(job) | {"exit_status": status}))
    raise typer.Exit(status)
