"""`manifest.json`, whose version is that of the whole run directory.

The types are TypedDicts, because every selected rank writes a manifest as it starts, with the standard library alone.
"""

from __future__ import annotations

from typing import Any, TypedDict

from flagprof.model.manifest import Capture, CaptureState, Manifest, Outcome, Partners, StepTimes, ToolRun
from flagprof.store import plan as plan_format
from flagprof.store.plan import PlanV1

VERSION = 1

_OUTCOMES = {outcome.value: outcome for outcome in Outcome}
_CAPTURE_STATES = {state.value: state for state in CaptureState}


class _RequiredCaptureV1(TypedDict):
    name: str
    state: str


class CaptureV1(_RequiredCaptureV1, total=False):
    failed: bool
    steps_from_ring: int
    gpu: bool
    start_stall_ns: int | None
    stop_stall_ns: int | None
    notes: dict[str, Any]


class StepTimesV1(TypedDict, total=False):
    before: int | None
    during: int | None
    after: int | None


class _RequiredPartnersV1(TypedDict):
    groups: dict[str, list[str]]
    sends: bool


class PartnersV1(_RequiredPartnersV1, total=False):
    started: dict[str, list[str]]


class _RequiredManifestV1(TypedDict):
    flagprof_format: int
    run_id: str
    rank: int
    attempt: int
    world_size: int
    ranks_per_node: int
    host: str
    pid: int
    started_ns: int
    plan: PlanV1
    command: list[str]
    versions: dict[str, str]


class ManifestV1(_RequiredManifestV1, total=False):
    tool: dict[str, Any]
    """Empty without an external profiler. Its own notes stand beside the keys that every one has."""
    coordinates: dict[str, int]
    layout: dict[str, int]
    rendezvous: str | None
    step_source: str | None
    first_step: int | None
    last_step: int | None
    slow_steps: list[int]
    steps_split: bool
    outcome: str
    problems: list[str]
    captures: list[CaptureV1]
    step_time_ns: StepTimesV1
    attached: bool
    unwritten_records: int
    flops_per_step: float | None
    partners: PartnersV1


def to_stored(manifest: Manifest) -> ManifestV1:
    stored = ManifestV1(
        flagprof_format=VERSION,
        run_id=manifest.run_id,
        rank=manifest.rank,
        attempt=manifest.attempt,
        world_size=manifest.world_size,
        ranks_per_node=manifest.ranks_per_node,
        host=manifest.host,
        pid=manifest.pid,
        started_ns=manifest.started_ns,
        plan=plan_format.to_stored(manifest.plan),
        command=manifest.command,
        versions=manifest.versions,
        tool=_stored_tool_run(manifest.tool),
        coordinates=manifest.coordinates,
        layout=manifest.layout,
        rendezvous=manifest.rendezvous,
        step_source=manifest.step_source,
        first_step=manifest.first_step,
        last_step=manifest.last_step,
        slow_steps=manifest.slow_steps,
        steps_split=manifest.steps_split,
        outcome=manifest.outcome.value,
        problems=manifest.problems,
        captures=[_stored_capture(capture) for capture in manifest.captures],
        step_time_ns=_stored_step_times(manifest.step_times),
        attached=manifest.attached,
        unwritten_records=manifest.unwritten_records,
        flops_per_step=manifest.flops_per_step,
    )
    if partners := manifest.partners:
        stored["partners"] = PartnersV1(groups=partners.groups, started=partners.started, sends=partners.sends)
    return stored


def upgrade(stored: ManifestV1) -> Manifest:
    partners = stored.get("partners")
    return Manifest(
        run_id=stored["run_id"],
        rank=stored["rank"],
        attempt=stored["attempt"],
        world_size=stored["world_size"],
        ranks_per_node=stored["ranks_per_node"],
        host=stored["host"],
        pid=stored["pid"],
        started_ns=stored["started_ns"],
        plan=plan_format.upgrade(stored["plan"]),
        command=stored["command"],
        versions=stored["versions"],
        tool=_upgrade_tool_run(stored.get("tool", {})),
        coordinates=stored.get("coordinates", {}),
        layout=stored.get("layout", {}),
        rendezvous=stored.get("rendezvous"),
        step_source=stored.get("step_source"),
        first_step=stored.get("first_step"),
        last_step=stored.get("last_step"),
        slow_steps=stored.get("slow_steps", []),
        steps_split=stored.get("steps_split", False),
        outcome=_OUTCOMES.get(stored.get("outcome", Outcome.RUNNING), Outcome.UNKNOWN),
        problems=stored.get("problems", []),
        captures=[_upgrade_capture(capture) for capture in stored.get("captures", [])],
        step_times=_upgrade_step_times(stored.get("step_time_ns", {})),
        attached=stored.get("attached", True),
        unwritten_records=stored.get("unwritten_records", 0),
        flops_per_step=stored.get("flops_per_step"),
        partners=Partners(partners["groups"], partners.get("started", {}), partners["sends"]) if partners else None,
    )


def _stored_capture(capture: Capture) -> CaptureV1:
    notes = dict(capture.notes)
    if capture.stopped_early:
        notes["stopped_early"] = True
    return CaptureV1(
        name=capture.name,
        state=capture.state.value,
        failed=capture.failed,
        steps_from_ring=capture.steps_from_ring,
        gpu=capture.gpu,
        start_stall_ns=capture.start_stall_ns,
        stop_stall_ns=capture.stop_stall_ns,
        notes=notes,
    )


def _upgrade_capture(stored: CaptureV1) -> Capture:
    notes = dict(stored.get("notes", {}))
    stopped_early = bool(notes.pop("stopped_early", False))
    return Capture(
        name=stored["name"],
        state=_CAPTURE_STATES.get(stored["state"], CaptureState.UNKNOWN),
        failed=stored.get("failed", False),
        steps_from_ring=stored.get("steps_from_ring", 0),
        gpu=stored.get("gpu", False),
        start_stall_ns=stored.get("start_stall_ns"),
        stop_stall_ns=stored.get("stop_stall_ns"),
        stopped_early=stopped_early,
        notes=notes,
    )


def _stored_tool_run(tool: ToolRun | None) -> dict[str, Any]:
    if tool is None:
        return {}
    stored = {**tool.notes, "binary": tool.binary, "output": tool.output}
    if tool.command:
        stored["command"] = tool.command
    if tool.is_outer:
        stored["outer"] = True
    if tool.leaving_file:
        stored["leaving"] = tool.leaving_file
    if tool.exit_status is not None:
        stored["exit_status"] = tool.exit_status
        stored["trainer_status"] = tool.trainer_status
    return stored


def _upgrade_tool_run(stored: dict[str, Any]) -> ToolRun | None:
    if not stored:
        return None
    rest = dict(stored)
    return ToolRun(
        binary=str(rest.pop("binary", "")),
        output=str(rest.pop("output")),
        command=[str(word) for word in rest.pop("command", None) or []],
        is_outer=bool(rest.pop("outer", False)),
        leaving_file=rest.pop("leaving", None),
        exit_status=rest.pop("exit_status", None),
        trainer_status=rest.pop("trainer_status", None),
        notes=rest,
    )


def _stored_step_times(times: StepTimes | None) -> StepTimesV1:
    if times is None:
        return StepTimesV1()
    return StepTimesV1(before=times.before_ns, during=times.during_ns, after=times.after_ns)


def _upgrade_step_times(stored: StepTimesV1) -> StepTimes | None:
    if not stored:
        return None
    return StepTimes(stored.get("before"), stored.get("during"), stored.get("after"))
