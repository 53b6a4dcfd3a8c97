"""Results as JSON. Every field here is a public contract.

`flagprof run` uses `dumps`, so nothing heavy is imported here.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flagprof.analysis.breakdown import JobBreakdown
    from flagprof.analysis.diff.compare import Diff
    from flagprof.analysis.explain.explanation import Explanation
    from flagprof.analysis.flat import FlatProfile
    from flagprof.analysis.job.collectives import Collectives
    from flagprof.analysis.job.ranks import Comparison
    from flagprof.model.manifest import Manifest
    from flagprof.model.step import Step
    from flagprof.model.summary import Rank, Run

SCHEMA = 1
_MOST_STEPS_AT_ONCE = 1000
_SIGNIFICANT_DECIMALS = 9
"""A number that is whole to this many decimals is off only by floating-point rounding."""


def dumps(document: dict[str, Any], indent: int | None = 1) -> str:
    return json.dumps({"schema": SCHEMA} | _tidy(document), indent=indent)


def pieces(document: dict[str, Any]) -> Iterator[str]:
    """The text that `dumps` gives, for a document whose long lists are iterators. Those are never in memory whole."""
    return _pieces({"schema": SCHEMA} | document, "\n")


def _pieces(value: Any, new_line: str) -> Iterator[str]:
    """`new_line` has the indentation of the line on which the value begins."""
    inner = new_line + " "
    if isinstance(value, Iterator):
        before = "["
        for item in value:
            yield before + inner
            yield from _pieces(item, inner)
            before = ","
        yield "[]" if before == "[" else new_line + "]"
    elif isinstance(value, dict) and any(isinstance(item, Iterator) for item in value.values()):
        before = "{"
        for key, item in value.items():
            yield f"{before}{inner}{json.dumps(key)}: "
            yield from _pieces(item if isinstance(item, Iterator) else _tidy(item, "_ns" in key), inner)
            before = ","
        yield new_line + "}"
    else:
        yield _indented(_tidy(value)).replace("\n", new_line)


def _indented(value: Any) -> str:
    import msgspec  # The standard library indents in Python, which takes five times as long.

    try:
        return msgspec.json.format(json.dumps(value), indent=1)
    except msgspec.DecodeError:  # It refuses half a surrogate pair, which stands for a path's byte that is no UTF-8.
        return json.dumps(value, indent=1)


def steps(run: Run, breakdown: JobBreakdown | None) -> dict[str, Any]:
    return {
        "run_id": run.run_id,
        "other_runs": run.other_runs,
        "completeness": run.completeness,
        "missing_ranks": run.missing_ranks,
        "unreadable": run.unreadable,
        "ignored": run.ignored,
        "breakdown": dataclasses.asdict(breakdown) if breakdown else None,
        "ranks": map(_rank, run.ranks),
    }


def kernels(run: Run, profile: FlatProfile) -> dict[str, Any]:
    return {"run_id": run.run_id, "completeness": run.completeness} | dataclasses.asdict(profile)


def diff(result: Diff) -> dict[str, Any]:
    return dataclasses.asdict(result)


def collectives(result: Collectives) -> dict[str, Any]:
    return dataclasses.asdict(result)


def explain(explanation: Explanation) -> dict[str, Any]:
    return dataclasses.asdict(explanation)


def ranks(comparison: Comparison) -> dict[str, Any]:
    document = dataclasses.asdict(comparison)
    noun = document.pop("noun")
    field = "device_index" if noun == "device" else noun
    for standing in (*document["stragglers"], *document["ranks"], *document["watched"]):
        standing |= {"rank": None, "process": None, "device_index": None} | {field: standing["rank"]}
    return document


def _rank(rank: Rank) -> dict[str, Any]:
    from flagprof.analysis.between import of_steps

    between = of_steps(rank.steps)
    return {
        "rank": rank.rank,
        "attempt": rank.attempt,
        "world_size": rank.world_size,
        "host": rank.host,
        "device": rank.device,
        "source": str(rank.source),
        "process": rank.source.process,
        "device_index": rank.source.device,
        "format": rank.format,
        "step_source": rank.step_source,
        "kernels": rank.kernels,
        "kernel_ns": rank.kernel_ns,
        "unassigned_kernels": rank.unassigned_kernels,
        "completeness": rank.completeness,
        "reasons": [caveat.reason for caveat in rank.all_caveats],
        "checks": rank.checks,
        "check_results": {check: rank.result_of(check) for check in rank.checks},
        "warnings": rank.warnings,
        **_from_manifest(rank.manifest),
        "stalled": rank.is_stalled,
        "stalls": [dataclasses.asdict(stall) for stall in rank.stalls],
        "between": dataclasses.asdict(between) if between else None,
        "steps": map(_step, rank.steps)
        if len(rank.steps) > _MOST_STEPS_AT_ONCE
        else [_step(step) for step in rank.steps],
        "recording": _recording(rank.whole),
    }


def _from_manifest(manifest: Manifest | None) -> dict[str, Any]:
    if manifest is None:
        return {"outcome": None, "slow_steps": [], "step_time_ns": None, "stall_ns": None}
    step_time_ns = {}
    if times := manifest.step_times:
        step_time_ns = {"before": times.before_ns, "during": times.during_ns, "after": times.after_ns}
    return {
        "outcome": manifest.outcome,
        "slow_steps": manifest.slow_steps,
        "step_time_ns": step_time_ns,
        "stall_ns": manifest.longest_stop_stall_ns,
    }


def _step(step: Step) -> dict[str, Any]:
    from flagprof.analysis.between import named_gap

    return {
        "step": step.step,
        "kernels": step.kernels,
        "kernel_ns": step.kernel_ns,
        "operators": step.operators,
        "host_ns": step.host_ns,
        "wall_ns": step.wall_ns,
        "between_ns": step.gap_ns,
        "between_parts_ns": None if step.gap_ns is None else named_gap(step),
        "watched": _watched(step),
        "untimed_kernels": step.untimed_kernels,
        "completeness": step.completeness,
        "reasons": [caveat.reason for caveat in step.caveats],
        **_division(step),
    }


def _watched(step: Step) -> dict[str, Any] | None:
    """What a watched rank has timed without a profiler."""
    from flagprof.model.parts import PHASES

    record, device = step.record, step.device
    if record is None or record.gc_ns is None:
        return None
    unrecorded: dict[str, int | None] = dict.fromkeys(PHASES)
    return {
        "host_ns": unrecorded | (record.inside_ns or {}),
        "device_ns": unrecorded | device.inside_ns if device else None,
        "gc_ns": record.gc_ns,
        "peak_memory_bytes": device.peak_bytes if device else None,
    }


def _recording(whole: Step | None) -> dict[str, Any] | None:
    """A trace that marks no steps is divided as a whole."""
    if whole is None or not whole.parts:
        return None
    return {"wall_ns": whole.wall_ns, **_division(whole)}


def _division(step: Step) -> dict[str, Any]:
    from flagprof.analysis.breakdown import Coverage

    coverage = Coverage.of([step])
    return {
        "breakdown": [{"part": part, "time_ns": time_ns} for part, time_ns in step.parts.items()],
        "phases": [
            {"phase": name, "host_ns": phase.host_ns, "kernels": phase.kernels, "kernel_ns": phase.kernel_ns}
            for name, phase in step.phases.items()
        ],
        "phase_coverage": dataclasses.asdict(coverage) if coverage else None,
        "idle": step.idle,
        "gaps": [{"offset_ns": gap.offset_ns, "duration_ns": gap.duration_ns, "host": gap.host} for gap in step.gaps],
    }


def _tidy(value: Any, is_time: bool = False) -> Any:
    """Times, which are all values under a key with `_ns`, become whole. Other whole numbers lose their `.0`."""
    if isinstance(value, dict):
        return {key: _tidy(item, is_time or "_ns" in key) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_tidy(item, is_time) for item in value]
    if isinstance(value, float) and (is_time or round(value, _SIGNIFICANT_DECIMALS).is_integer()):
        return round(value)
    return value
