"""Results as JSON. Every field here is a public contract."""

from __future__ import annotations

import dataclasses
import json
from typing import Any

from flagprof.analysis.diff import Diff
from flagprof.analysis.flat import FlatProfile
from flagprof.analysis.summary import Rank, Run, Step

SCHEMA = 1


def dumps(document: dict[str, Any]) -> str:
    return json.dumps({"schema": SCHEMA} | _tidy(document), indent=1)


def steps(run: Run) -> dict[str, Any]:
    return {
        "run_id": run.run_id,
        "other_runs": run.other_runs,
        "completeness": run.completeness,
        "missing_ranks": run.missing_ranks,
        "unreadable": run.unreadable,
        "ignored": run.ignored,
        "ranks": [_rank(rank) for rank in run.ranks],
    }


def kernels(run: Run, profile: FlatProfile) -> dict[str, Any]:
    return {"run_id": run.run_id, "completeness": run.completeness} | dataclasses.asdict(profile)


def diff(result: Diff) -> dict[str, Any]:
    return dataclasses.asdict(result)


def _rank(rank: Rank) -> dict[str, Any]:
    names = "rank attempt world_size host device source format step_source kernels kernel_ns unassigned_kernels"
    captures = rank.manifest.get("captures", [])
    return {name: getattr(rank, name) for name in names.split()} | {
        "completeness": rank.completeness,
        "reasons": [finding.reason for finding in rank.all_findings],
        "checks": rank.checks,
        "check_results": {check: rank.result_of(check) for check in rank.checks},
        "warnings": rank.warnings,
        "outcome": rank.manifest.get("outcome"),
        "slow_steps": rank.manifest.get("slow_steps", []),
        "step_time_ns": rank.manifest.get("step_time_ns"),
        "stall_ns": max((capture["stop_stall_ns"] for capture in captures if capture["stop_stall_ns"]), default=None),
        "steps": [_step(step) for step in rank.steps],
    }


def _step(step: Step) -> dict[str, Any]:
    names = "step kernels kernel_ns operators host_ns wall_ns untimed_kernels completeness"
    return {name: getattr(step, name) for name in names.split()} | {
        "reasons": [each.reason for each in step.findings],
        "breakdown": [{"part": part, "time_ns": time_ns} for part, time_ns in step.parts.items()],
        "phases": [{"phase": name} | vars(phase) for name, phase in step.phases.items()],
        "gaps": [vars(gap) for gap in step.gaps],
    }


def _tidy(value: Any, nanoseconds: bool = False) -> Any:
    """Times become whole nanoseconds, and other whole numbers lose their `.0`."""
    if isinstance(value, dict):
        return {key: _tidy(item, nanoseconds or "_ns" in key) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_tidy(item, nanoseconds) for item in value]
    if isinstance(value, float):
        return round(value) if nanoseconds or round(value, 9).is_integer() else value
    return value
