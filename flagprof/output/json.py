"""Results as JSON. Every field here is a public contract."""

from __future__ import annotations

import dataclasses
import json
from typing import Any

from flagprof.analysis.diff.compare import Diff
from flagprof.analysis.flat import FlatProfile
from flagprof.model.manifest import StepTimes
from flagprof.model.summary import Rank, Run, Step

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
    manifest = rank.manifest
    return {name: getattr(rank, name) for name in names.split()} | {
        "source": str(rank.source),
        "completeness": rank.completeness,
        "reasons": [caveat.reason for caveat in rank.all_caveats],
        "checks": rank.checks,
        "check_results": {check: rank.result_of(check) for check in rank.checks},
        "warnings": rank.warnings,
        "outcome": manifest.outcome if manifest else None,
        "slow_steps": manifest.slow_steps if manifest else [],
        "step_time_ns": _step_times(manifest.step_times) if manifest else None,
        "stall_ns": manifest.longest_stop_stall_ns if manifest else None,
        "steps": [_step(step) for step in rank.steps],
    }


def _step_times(times: StepTimes | None) -> dict[str, int | None]:
    if times is None:
        return {}
    return {"before": times.before_ns, "during": times.during_ns, "after": times.after_ns}


def _step(step: Step) -> dict[str, Any]:
    names = "step kernels kernel_ns operators host_ns wall_ns untimed_kernels completeness"
    return {name: getattr(step, name) for name in names.split()} | {
        "reasons": [each.reason for each in step.caveats],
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
