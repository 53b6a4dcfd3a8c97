"""Read one rank's folder: its manifest, its step records and its captures, merged into one summary."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from flagprof.analysis.completeness import FAILED, PASSED, UNDECIDED, Finding, Level, result_for
from flagprof.analysis.steps import summarise_steps
from flagprof.analysis.summary import Lens, Rank, Step
from flagprof.analysis.timeline import find_marks
from flagprof.config.selection import Window, compact
from flagprof.errors import FlagprofError
from flagprof.store.captures import StoredCapture, findings_of
from flagprof.store.folder import RankFolder
from flagprof.store.runs import checked_manifest
from flagprof.store.tail import is_alive

_DELIVERED = "every requested step was delivered"


def read_rank(path: Path, lens: Lens, use_cache: bool) -> Rank:
    manifest = checked_manifest(path)
    records, broken = RankFolder(path).read_records()
    rank = Rank(
        source=str(path),
        rank=manifest["rank"],
        attempt=manifest["attempt"],
        world_size=manifest["world_size"],
        host=manifest["host"],
        step_source=manifest["step_source"],
        warnings=list(manifest["problems"]),
        versions=dict(manifest["versions"]),
        manifest=manifest,
        settings={name: bool(manifest["plan"].get(name)) for name in ("shapes", "callstack")},
    )
    if broken:
        rank.warnings.append("Its steps.jsonl is missing or has unreadable lines, so steps may be missing.")
    running = manifest["outcome"] == "running"
    alive = is_alive(manifest) if running else False
    if running:
        rank.warnings.append(_UNCLOSED[alive] if manifest["attached"] else _NEVER_ATTACHED)
    if unwritten := manifest["unwritten_records"]:
        rank.findings.append(Finding(Level.LOSSY, f"{unwritten} step record(s) could not be written"))
        rank.note_check(_DELIVERED, FAILED)
    captures = [StoredCapture.of(path, manifest, entry, records) for entry in manifest["captures"]]
    for capture in captures:
        _add_capture(rank, capture, replace(lens, step_pattern=None), use_cache, pending=alive is not False)
    common = findings_of(manifest)
    for step in rank.steps:
        step.findings += common
    _add_watched(rank, records)
    rank.steps.sort(key=lambda step: step.step)
    _check_delivery(rank, records, pending=alive is not False)
    return _cut_by_pattern(rank, captures, lens) if lens.step_pattern else rank


def _cut_by_pattern(recorded: Rank, captures: list[StoredCapture], lens: Lens) -> Rank:
    """The ranges that the user's pattern finds take the place of the recorded steps."""
    facts = {
        name: getattr(recorded, name) for name in ("rank", "attempt", "world_size", "host", "manifest", "settings")
    }
    rank = Rank(recorded.source, step_source="trace", versions=recorded.versions, **facts)
    for capture in captures:
        with contextlib.suppress(FlagprofError):  # `recorded` has the warning and the finding.
            trace = capture.trace()
            marks = find_marks(trace, lens.step_pattern)
            part = summarise_steps(trace, rank.source, marks, lens, capture.entry["gpu"])
            rank.absorb(part)
            rank.step_marker = rank.step_marker or part.step_marker
    if not rank.steps:
        recorded.warnings.append(f"The step pattern {lens.step_pattern} matches no range, so the recorded steps stand.")
        return recorded
    rank.warnings = recorded.warnings + rank.warnings
    rank.findings += recorded.all_findings
    for step in rank.steps:  # What held for any recorded step may hold for each of these.
        step.findings = list(dict.fromkeys(step.findings + recorded.all_findings))
    for check in recorded.checks:
        rank.note_check(check, recorded.result_of(check))
    return rank


_UNCLOSED = {
    True: "It is still running.",
    False: "It ended without closing its profiler: by SIGKILL, a crash, or a signal that flagprof could not handle.",
    None: "It has not closed its profiler: it is still running, or it was killed.",
}
_NEVER_ATTACHED = (
    "flagprof has not got into the trainer's process. Unless the trainer is only starting, something ran Python "
    "without flagprof's variables: an exec, a script in FLAGPROF_PYTHON, or Python's -I, -E or -S."
)


def _add_capture(rank: Rank, capture: StoredCapture, lens: Lens, use_cache: bool, pending: bool) -> None:
    state, counted = capture.entry["state"], set()
    unfinished = state == "finishing" or (state == "recording" and (pending or bool(capture.tool)))
    if pending and rank.manifest["plan"]["profiler"] == "cupti" and state == "saved":  # Its digest follows shortly.
        state, unfinished = "finishing", True
    missing = Finding(Level.LOSSY, "its trace was lost")
    if state == "elsewhere":
        missing = Finding(Level.BLIND, "its trace is in the report of the outer nsys; give that report's path")
        rank.warnings.append("The job ran under an nsys of its own. Give flagprof the path of that nsys's report.")
    elif state == "counters":
        missing = Finding(Level.BLIND, "rocprof-compute records counters, not steps")
        rank.warnings.append("It holds counters and no trace. Read them with `flagprof roofline`.")
    elif unfinished:
        missing = Finding(Level.BLIND, "the profiler has not finished its trace; vendors' do so as the trainer ends")
    # nsys reports each window as it closes. Others' files are half-written until the profiler has ended.
    files = capture.raw_files() if state != "saved" else []
    is_readable = any(not capture.tool or path.suffix == ".nsys-rep" for path in files)
    if capture.tool.get("outer"):  # No process of ours sees it end. A database that is still open is refused as such.
        is_readable = bool(files)
    if state == "saved" or capture.digest_path.exists() or is_readable:
        try:
            part = capture.summary(lens, use_cache)
        except FlagprofError as error:
            rank.warnings.append(str(error))
            missing = missing if unfinished else Finding(Level.LOSSY, "its trace has no data, or cannot be read")
        else:
            rank.absorb(part)
            counted = {step.step for step in part.steps}
            unfinished &= not capture.tool.get("outer")
            missing = missing if unfinished else Finding(Level.LOSSY, "it finished, but the trace has no range for it")
    for number, record in {record["step"]: record for record in capture.steps}.items():
        if number not in counted:
            rank.steps.append(Step(number, record["host_ns"], findings=[missing]))


def _add_watched(rank: Rank, records: list[dict[str, Any]]) -> None:
    timed = {record["step"]: record for record in records if record.get("record") == "step"}
    counts = {record["step"]: record for record in records if record.get("record") == "counts"}
    captured = {step.step for step in rank.steps}
    rank.steps += [Step(number, record["host_ns"]) for number, record in timed.items() if number not in captured]
    for step in rank.steps:
        if (before := timed.get(step.step - 1)) and step.step in timed:
            step.before_ns = timed[step.step]["start_ns"] - before["start_ns"] - before["host_ns"]
        figures: list[Any] = [counts.get(step.step, {}).get(key) for key in ("kernels", "kernel_ns", "wall_ns")]
        if step.kernels is None and all(type(figure) is int for figure in figures):  # Counted, but with no digest.
            step.kernels, step.kernel_ns, step.wall_ns = figures
            rank.kernels, rank.kernel_ns = (rank.kernels or 0) + figures[0], (rank.kernel_ns or 0) + figures[1]
            rank.unassigned_kernels = rank.unassigned_kernels or 0
    if rank.kernels is None and not rank.manifest["captures"] and not Window(**rank.manifest["plan"]["window"]).planned:
        rank.findings.append(Finding(Level.BLIND, "it is watched, and no step has been captured"))


def _check_delivery(rank: Rank, records: list[dict[str, Any]], pending: bool) -> None:
    triggered = [
        Window(each["start"], each["end"])
        for each in records
        if each.get("accepted") and type(each.get("start")) is type(each.get("end")) is int
    ]
    rank.note_check(_DELIVERED, PASSED)
    for step in rank.steps:
        if step.kernels is None and step.findings:
            rank.note_check(_DELIVERED, result_for(max(finding.level for finding in step.findings)))
    skipped = {each["step"] for each in records if each.get("record") == "skipped"}
    first, last = (rank.manifest[key] or 0 for key in ("first_step", "last_step"))
    for window in (Window(**rank.manifest["plan"]["window"]), *triggered):
        delivered = {step.step for step in rank.steps if step.step in window and not step.only_watched}
        not_owed = {step for step in skipped if step in window} if delivered else set()
        if len(delivered | not_owed) < window.due(first, last):
            level = Level.LOSSY if delivered and not pending else Level.BLIND
            rank.findings.append(Finding(level, f"requested: {window}; delivered: {compact(delivered) or 'none'}"))
            rank.note_check(_DELIVERED, UNDECIDED if pending else FAILED)
