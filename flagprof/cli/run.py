from __future__ import annotations

import dataclasses
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from flagprof.cli.reading import Json
from flagprof.errors import FlagprofError, printable, say
from flagprof.masking import mask_command, mask_environment

if TYPE_CHECKING:
    from flagprof.runner.job import Job
    from flagprof.runner.node import Node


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
    from flagprof.runner.job import prepare
    from flagprof.runner.launcher import launch

    job = prepare(config, overrides or [])
    for warning in job.warnings:
        say(f"WARNING: {warning}")
    if dry_run or job.dry_run:
        _check_softly(job)
        print(json.dumps(_describe(job)) if as_json else "\n".join(map(printable, _lines(job))))
        return
    status = launch(job, 2 if as_json else 1)
    if job.plan:
        _conclude(job, Path(job.plan.directory))
    if as_json:
        print(json.dumps(_describe(job) | {"exit_status": status}))
    raise typer.Exit(status)


def _check_softly(job: Job) -> None:
    """A dry run often happens on a login node, which need not have torch or the trainer."""
    from flagprof.store.publishing import check_writable

    if job.plan:
        check_writable(Path(job.plan.directory))
    for obstacle in job.obstacles:
        say(f"WARNING: a real run would be refused. {obstacle}")
    try:
        if job.transport == "local":
            job.nodes[0].check()
    except FlagprofError as error:
        say(f"WARNING: on this machine the run would be refused. {error}")


def _conclude(job: Job, directory: Path) -> None:
    from flagprof.store.folder import MANIFEST

    if not job.run_id or any((directory / job.run_id).glob(f"*/{MANIFEST}")):
        say(f"See the result with: flagprof steps {shlex.quote(str(directory))}")
    else:
        say(f"WARNING: no rank reported to {directory}, so nothing was captured.")


def _environment(node: Node) -> dict[str, str]:
    from flagprof.config.plan import Plan

    plan = Plan.from_json(node.plan).masked().to_json() if node.plan else None
    return mask_environment(dataclasses.replace(node, plan=plan).environment())


def _describe(job: Job) -> dict[str, Any]:
    planned = job.plan and job.plan.window.planned and job.plan.window
    window = {"start": planned.start, "end": planned.end} if planned else None
    return {
        "run_id": job.run_id,
        "directory": job.plan and job.plan.directory,
        "profiler": job.plan and job.plan.profiler,
        "nodes": [
            {"host": node.host, "env": _environment(node), "command": mask_command(node.command())}
            for node in job.nodes
        ],
        "ranks": [
            {
                "rank": rank,
                "host": node.host,
                "window": window if rank in node.selected else None,
                "command": mask_command(node.rank_command(rank)),
            }
            for node in job.nodes
            for rank in node.ranks
        ],
    }


def _lines(job: Job) -> list[str]:
    from flagprof.config.selection import compact

    lines = []
    captures = ""
    if plan := job.plan:
        logged = compact([plan.window.start + 1]) + (f"-{plan.window.end}" * (plan.window.end - plan.window.start > 1))
        logged = f" (Megatron logs them as iteration {logged})" * plan.window.planned
        captures = f"{plan.window} with {plan.profiler}"
        lines.append(f"Would capture {captures}{logged}, into {plan.directory}")
    if job.before_start:
        lines.append("First, on each node: experiment.cmds.before_start")  # Its text may hold secrets.
    for node in job.nodes:
        variables = [f"{name}={shlex.quote(value)}" for name, value in _environment(node).items()]
        lines += [
            "",
            f"On {node.host}{'' if job.transport == 'local' else f', by {job.transport}'}:",
            f"  {' '.join(variables)} {shlex.join(mask_command(node.command()))}",
            "",
        ]
        for rank in node.ranks:
            lines.append(f"  rank {rank}: {captures if rank in node.selected else 'plain Python'}")
            lines.append(f"    {shlex.join(mask_command(node.rank_command(rank)))}")
    return lines
