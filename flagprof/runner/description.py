"""Describe a job, as lines of text or as JSON, with its secrets masked."""

from __future__ import annotations

import dataclasses
import shlex
from typing import Any

from flagprof.config.plan import Plan
from flagprof.config.selection import Window
from flagprof.errors import printable
from flagprof.masking import mask_command, mask_environment
from flagprof.runner.hosts import Transport
from flagprof.runner.job import Job
from flagprof.runner.node import Node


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
    if job.before_start:
        lines.append("First, on each node: experiment.cmds.before_start")  # Its text may hold secrets.
    for node in job.nodes:
        lines += _node_lines(node, job.transport, capture)
    return "\n".join(printable(line) for line in lines)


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
    for rank in node.ranks:
        role = capture if rank in node.selected else "plain Python"
        lines.append(f"  rank {rank}: {role}")
        lines.append(f"    {shlex.join(mask_command(node.rank_command(rank)))}")
    return lines


def _masked_environment(node: Node) -> dict[str, str]:
    """The plan travels in a variable, and a profiler's arguments in it may hold secrets."""
    if node.plan:
        node = dataclasses.replace(node, plan=Plan.from_json(node.plan).masked().to_json())
    return mask_environment(node.environment())
