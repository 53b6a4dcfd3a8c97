"""The plan, as a manifest of format 1 stores it."""

from __future__ import annotations

from typing import TypedDict

from flagprof.config.plan import Plan
from flagprof.config.selection import Ranks, Window
from flagprof.config.tools import Tool


class WindowV1(TypedDict):
    start: int
    end: int
    every: int | None


class ToolV1(TypedDict):
    binary: str
    arguments: list[str]
    control_timeout_s: float
    finish_timeout_s: float
    session: str | None
    output_dir: str | None
    domains: list[str]
    domains_given: bool
    group_stream: bool
    segment_size: int | None


class PlanV1(TypedDict):
    window: WindowV1
    ranks: str
    profiler: str
    directory: str
    shapes: bool
    callstack: bool
    memory_history: bool
    watch: bool
    slow_step: float | None
    tool: ToolV1 | None


def to_stored(plan: Plan) -> PlanV1:
    return PlanV1(
        window=WindowV1(start=plan.window.start, end=plan.window.end, every=plan.window.every),
        ranks=str(plan.ranks),
        profiler=plan.profiler,
        directory=plan.directory,
        shapes=plan.shapes,
        callstack=plan.callstack,
        memory_history=plan.memory_history,
        watch=plan.watch,
        slow_step=plan.slow_step,
        tool=_stored_tool(plan.tool) if plan.tool else None,
    )


def upgrade(stored: PlanV1) -> Plan:
    window = stored["window"]
    return Plan(
        window=Window(window["start"], window["end"], window["every"]),
        ranks=Ranks.parse(stored["ranks"]),
        profiler=stored["profiler"],
        directory=stored["directory"],
        shapes=stored["shapes"],
        callstack=stored["callstack"],
        memory_history=stored["memory_history"],
        watch=stored["watch"],
        slow_step=stored["slow_step"],
        tool=_upgrade_tool(stored["tool"]) if stored["tool"] else None,
    )


def _stored_tool(tool: Tool) -> ToolV1:
    return ToolV1(
        binary=tool.binary,
        arguments=tool.arguments,
        control_timeout_s=tool.control_timeout_s,
        finish_timeout_s=tool.finish_timeout_s,
        session=tool.session,
        output_dir=tool.output_dir,
        domains=tool.domains,
        domains_given=tool.domains_given,
        group_stream=tool.group_stream,
        segment_size=tool.segment_size,
    )


def _upgrade_tool(stored: ToolV1) -> Tool:
    return Tool(
        binary=stored["binary"],
        arguments=stored["arguments"],
        control_timeout_s=stored["control_timeout_s"],
        finish_timeout_s=stored["finish_timeout_s"],
        session=stored["session"],
        output_dir=stored["output_dir"],
        domains=stored["domains"],
        domains_given=stored["domains_given"],
        group_stream=stored["group_stream"],
        segment_size=stored["segment_size"],
    )
