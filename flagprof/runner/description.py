"""Describe a job, as lines of text or as JSON, with its secrets masked."""

from __future__ import annotations

import dataclasses
import shlex
from collections.abc import Hashable
from typing import Any

from flagprof.config import handover
from flagprof.config.plan import Plan
from flagprof.config.selection import Window, abridged
from flagprof.errors import printable
from flagprof.masking import mask_command, mask_environment
from flagprof.runner.hosts import Transport
from flagprof.runner.job import Job
from flagprof.runner.node import Node

_FEW_NODES = 4
"""Of more than these, those that are alike are shown once."""


def as_document(job: Job) -> dict[str, Any]:
    """The fields of `flagprof run --json`."""
    document: dict[str, Any] = {"run_id": job.run_id, "directory": None, "profiler": None, "nodes": [], "ranks": []}
    window = None
    if plan := job.plan:
        document |= {"directory": plan.directory, "profiler": plan.profiler}
        if plan.window.planned:
            window = {"start": plan.window.start, "end": plan.window.end}
    for node in job.nodes:
        document["nodes"].append(
            {"host": node.host, "env": _masked_environment(node), "command": mask_command(node.command())}
        )
        for rank in node.ranks:
            document["ranks"].append(
                {
                    "rank": rank,
                    "host": node.host,
                    "window": window if rank in node.selected else None,
                    "command": mask_command(node.rank_command(rank)),
                }
            )
    return document


def as_text(job: Job) -> str:
    lines = []
    capture = ""
    if plan := job.plan:
        capture = f"{plan.window} with {plan.profiler}"
        lines.append(f"Would capture {capture}{_note_on_iterations(plan.window)}, into {plan.directory}")
    if note := note_on_watching(job):
        lines.append(note)
    if job.before_start:
        lines.append("First, on each node: experiment.cmds.before_start")  # Its text may hold secrets.
    for node, *alike in _alike_nodes(job.nodes):
        lines += _node_lines(node, job.transport, capture)
        if alike:
            ranks = abridged(rank for other in alike for rank in other.ranks)
            lines.append(f"  Likewise on {len(alike)} more node(s), with rank(s) {ranks}. --json has each.")
    return "\n".join(printable(line) for line in lines)


def note_on_watching(job: Job) -> str | None:
    """`profile_ranks` limits watching too, which is easy to miss until the job hangs."""
    if job.plan is None or not job.plan.watch:
        return None
    if all(node.selected == node.ranks for node in job.nodes):
        return f"Every step is watched. Look at the job with: flagprof status {shlex.quote(job.plan.directory)}"
    return (
        f"Only the ranks in profile_ranks ({job.plan.ranks}) are watched. "
        "To find a slow or hung rank among the others, set `profile_ranks: all`."
    )


def _alike_nodes(nodes: list[Node]) -> list[list[Node]]:
    """Those that differ only in their numbers share a list."""
    if len(nodes) <= _FEW_NODES:
        return [[node] for node in nodes]
    folds: dict[Hashable, list[Node]] = {}
    for node in nodes:
        variables = tuple(item for item in node.environment().items() if item[0] != handover.SELECTED)
        command = tuple(word for word in node.command() if not word.startswith("--node-rank="))
        selection = tuple(rank in node.selected for rank in node.ranks)
        folds.setdefault((variables, command, selection), []).append(node)
    return list(folds.values())


def _note_on_iterations(window: Window) -> str:
    """Megatron logs step N as iteration N+1."""
    if not window.planned:
        return ""
    first = window.start + 1
    last = window.end
    iterations = f"{first}-{last}" if last > first else f"{first}"
    return f" (Megatron logs them as iteration {iterations})"


def _node_lines(node: Node, transport: Transport, capture: str) -> list[str]:
    heading = f"On {node.host}"
    if transport is not Transport.LOCAL:
        heading += f", by {transport}"
    variables = " ".join(f"{name}={shlex.quote(value)}" for name, value in _masked_environment(node).items())
    lines = ["", f"{heading}:", f"  {variables} {shlex.join(mask_command(node.command()))}", ""]
    folds: dict[tuple[str, str], list[int]] = {}
    for rank in node.ranks:
        role = capture if rank in node.selected else "plain Python"
        folds.setdefault((role, shlex.join(mask_command(node.rank_command(rank)))), []).append(rank)
    for (role, command), ranks in folds.items():
        lines.append(f"  {'rank' if len(ranks) == 1 else 'ranks'} {abridged(ranks)}: {role}")
        lines.append(f"    {command}")
    return lines


def _masked_environment(node: Node) -> dict[str, str]:
    """The plan travels in a variable, and a profiler's arguments in it may hold secrets."""
    if node.plan:
        node = dataclasses.replace(node, plan=Plan.from_json(node.plan).masked().to_json())
    return mask_environment(node.environment())
