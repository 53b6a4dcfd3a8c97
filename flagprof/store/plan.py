"""The plan, as a manifest of format 1 stores it."""

from __future__ import annotations

from typing import TypedDict

from flagprof.config.plan import Plan
from flagprof.config.selection import Ranks, Window
from flagprof.config.tools import Tool


class _RequiredWindowV1(TypedDict):
    start: int
    end: int


class WindowV1(_RequiredWindowV1, total=False):
    every: int | None


class _RequiredToolV1(TypedDict):
    binary: str


class ToolV1(_RequiredToolV1, total=False):
    arguments: list[str]
    control_timeout_s: float
    finish_timeout_s: float
    session: str | None
    output_dir: str | None
    domains: list[str]
    domains_given: bool
    group_stream: bool
    segment_size: int | None


class _RequiredPlanV1(TypedDict):
    window: WindowV1
    ranks: str
    profiler: str
    directory: str


class PlanV1(_RequiredPlanV1, total=False):
    shapes: bool
    callstack: bool
    memory_history: bool
    watch: bool
    slow_step: float | None
    tool: ToolV1 | None
    modules: bool
    stall_timeout_s: float


def to_stored(plan: Plan) -> PlanV1:
    stored = PlanV1(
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
    if plan.modules:
        stored["modules"] = True
    if plan.stall_timeout_s is not None:
        stored["stall_timeout_s"] = plan.stall_timeout_s
    return stored


def upgrade(stored: PlanV1) -> Plan:
    window = stored["window"]
    tool = stored.get("tool")
    return Plan(
        window=Window(window["start"], window["end"], window.get("every")),
        ranks=Ranks.parse(stored["ranks"]),
        profiler=stored["profiler"],
        directory=stored["directory"],
        shapes=stored.get("shapes", False),
        callstack=stored.get("callstack", False),
        memory_history=stored.get("memory_history", False),
        watch=stored.get("watch", False),
        slow_step=stored.get("slow_step"),
        tool=_upgrade_tool(tool) if tool else None,
        modules=stored.get("modules", False),
        stall_timeout_s=stored.get("stall_timeout_s"),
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
        arguments=stored.get("arguments", []),
        control_timeout_s=stored.get("control_timeout_s", Tool.control_timeout_s),
        finish_timeout_s=stored.get("finish_timeout_s", Tool.finish_timeout_s),
        session=stored.get("session"),
        output_dir=stored.get("output_dir"),
        domains=stored.get("domains", []),
        domains_given=stored.get("domains_given", False),
        group_stream=stored.get("group_stream", False),
        segment_size=stored.get("segment_size"),
    )
