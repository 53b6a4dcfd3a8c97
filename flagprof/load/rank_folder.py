"""One rank's folder: its manifest, records and captures as one summary, and the way back to its events."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from flagprof.errors import FlagprofError
from flagprof.load import stalls
from flagprof.load.captures import StoredCapture
from flagprof.load.delivery import DELIVERED, check_delivery
from flagprof.load.options import LoadOptions
from flagprof.load.runs import StoredRank, is_alive
from flagprof.load.slimming import slim
from flagprof.load.timed_steps import add_timed_steps
from flagprof.model.deferred import Deferred
from flagprof.model.groups import Place
from flagprof.model.manifest import CaptureState, Manifest, Outcome
from flagprof.model.records import Record
from flagprof.model.step import Step
from flagprof.model.summary import STEPS_FROM_TRACE, Detail, Launched, Rank, Source
from flagprof.model.timeline import Timeline
from flagprof.model.verdicts import Caveat, CheckResult, Level
from flagprof.model.workers import InThisProcess, Workers
from flagprof.store.names import RECORDS
from flagprof.store.pulse import PULSE
from flagprof.store.record_log import read_log
from flagprof.store.validation import read_checked_manifest
from flagprof.summarise.marks import find_marks
from flagprof.summarise.recorded import caveats_of_every_step, recorded_marks
from flagprof.summarise.steps import summarise_steps

# Why a step that finished in a capture has no counts.
_LOST = Caveat(Level.LOSSY, "its trace was lost")
_UNREADABLE = Caveat(Level.LOSSY, "its trace has no data, or cannot be read")
_NO_RANGE = Caveat(Level.LOSSY, "it finished, but the trace has no range for it")
_UNFINISHED = Caveat(Level.BLIND, "the profiler has not finished its trace; vendors' do so as the trainer ends")
_ELSEWHERE = Caveat(Level.BLIND, "its trace is in the report of the outer nsys; give that report's path")
_ONLY_COUNTERS = Caveat(Level.BLIND, "rocprof-compute records counters, not steps")
_UNKNOWN_STATE = Caveat(Level.BLIND, "its capture is in a state that only a newer flagprof knows")


def read_rank(
    stored: StoredRank, options: LoadOptions, workers: Workers | None = None
) -> tuple[Rank, list[StoredCapture] | None]:
    """The rank, and its captures if their events may be wanted. `workers` share the reading of many records."""
    if stored.manifest.outcome is Outcome.RUNNING:  # It may have moved on while the other ranks were read.
        stored = StoredRank(stored.folder, read_checked_manifest(stored.folder))
    manifest = stored.manifest
    log = read_log(stored.folder / RECORDS, workers or InThisProcess())
    records = log.records
    alive = is_alive(manifest)
    may_be_running = alive is not False

    rank = _new_rank(stored, manifest.step_source)
    rank.warnings = list(manifest.problems)
    if log.is_damaged:
        rank.warnings.append("Its steps.jsonl is missing or has unreadable lines, so steps may be missing.")
    _add_stalls(rank, stored, records)
    if manifest.outcome is Outcome.RUNNING and not (rank.is_stalled and alive):
        rank.warnings.append(_why_unclosed(manifest, alive))
    if manifest.unwritten_records:
        rank.caveats.append(Caveat(Level.LOSSY, f"{manifest.unwritten_records} step record(s) could not be written"))
        rank.note_check(DELIVERED, CheckResult.FAILED)

    captures = StoredCapture.all_of(stored.folder, manifest, records)
    by_recorded_steps = replace(options, summary=replace(options.summary, step_pattern=None))
    absorbed = []
    for capture in captures:
        if _add_capture(rank, capture, by_recorded_steps, may_be_running):
            absorbed.append(capture)
    if options.summary.operators and options.detail is not Detail.EVERYTHING:
        # Such a question asks few ranks what their operators launched, which is the largest part of a summary.
        rank.launched = Deferred(partial(_launched_in, absorbed, replace(by_recorded_steps, detail=Detail.EVERYTHING)))
    common_caveats = caveats_of_every_step(manifest)
    for step in rank.steps:
        step.caveats += common_caveats
    add_timed_steps(rank, log, captures)
    if rank.kernels is None and not manifest.captures and not manifest.plan.window.planned:
        rank.caveats.append(Caveat(Level.BLIND, "it is watched, and no step has been captured"))
    check_delivery(rank, manifest, records, may_be_running)

    if options.summary.step_pattern:
        rank = _cut_by_pattern(stored, rank, captures, options)
    slim(rank, options.detail)
    return rank, captures if options.detail is Detail.EVERYTHING else None


def _launched_in(captures: list[StoredCapture], options: LoadOptions) -> Sequence[Launched]:
    whole = Rank(Source(""))
    for capture in captures:
        whole.absorb(capture.summary(options))
    return whole.launched


@dataclass
class FolderEvents:
    """Gives the events of a rank of a run directory."""

    captures: list[StoredCapture]
    options: LoadOptions

    def timelines(self, rank: Rank) -> Iterator[Timeline]:
        is_cut_by_pattern = rank.step_source == STEPS_FROM_TRACE
        counted = {step.step for step in rank.counted_steps}
        for capture in self.captures:
            if not is_cut_by_pattern and counted.isdisjoint(record.step for record in capture.steps):
                continue
            try:
                trace = capture.trace(self.options)
            except FlagprofError as error:
                raise FlagprofError(f"{error} Or leave out {rank.label} with --rank.") from None
            if is_cut_by_pattern:
                marks = find_marks(trace, self.options.summary.step_pattern)
            else:
                marks, _ = recorded_marks(trace, capture.steps)
            timeline = Timeline(trace, marks)
            if capture.manifest.tool and len(self.captures) > 1:
                # An external profiler may write all windows to one file, which each capture would then repeat.
                timeline = timeline.only_steps({mark.step for mark in marks})
            yield timeline


def _new_rank(stored: StoredRank, step_source: str | None) -> Rank:
    manifest = stored.manifest
    return Rank(
        source=Source(str(stored.folder)),
        rank=manifest.rank,
        attempt=manifest.attempt,
        world_size=manifest.world_size,
        host=manifest.host,
        step_source=step_source,
        versions=dict(manifest.versions),
        manifest=manifest,
        place=Place(dict(manifest.coordinates), dict(manifest.layout)),
        settings={
            "shapes": manifest.plan.shapes,
            "callstack": manifest.plan.callstack,
            "modules": manifest.plan.modules,
        },
    )


def _add_stalls(rank: Rank, stored: StoredRank, records: list[Record]) -> None:
    rank.stalls = stalls.past_stalls(records)
    if present := stalls.present_stall(stored.folder):
        rank.stalls.append(present)
        rank.warnings.append(f"It has stalled at step {present.step}. `flagprof status` shows who holds the job.")
    if (stored.folder / PULSE).exists():
        rank.is_stalled = present is not None


def _why_unclosed(manifest: Manifest, alive: bool | None) -> str:
    if not manifest.attached:
        return (
            "flagprof has not got into the trainer's process. Unless the trainer is only starting, something ran "
            "Python without flagprof's variables: an exec, a script in FLAGPROF_PYTHON, or Python's -I, -E or -S."
        )
    if alive is None:
        return "It has not closed its profiler: it is still running, or it was killed."
    if alive:
        return "It is still running."
    return "It ended without closing its profiler: by SIGKILL, a crash, or a signal that flagprof could not handle."


def _add_capture(rank: Rank, stored: StoredCapture, options: LoadOptions, may_be_running: bool) -> bool:
    """Add its counted steps, and the others with the reason why they have none. Returns whether it could be read."""
    tool = stored.manifest.tool
    state = _current_state(stored, may_be_running)
    is_unfinished = state is CaptureState.FINISHING
    why_uncounted = _LOST
    if state is CaptureState.ELSEWHERE:
        why_uncounted = _ELSEWHERE
        rank.warnings.append("The job ran under an nsys of its own. Give flagprof the path of that nsys's report.")
    elif state is CaptureState.COUNTERS:
        why_uncounted = _ONLY_COUNTERS
        rank.warnings.append("It holds counters and no trace. Read them with `flagprof roofline`.")
    elif state is CaptureState.UNKNOWN:
        why_uncounted = _UNKNOWN_STATE
    elif is_unfinished:
        why_uncounted = _UNFINISHED

    part = None
    counted = set()
    if state is CaptureState.SAVED or _has_finished_files(stored):
        try:
            part = stored.summary(options)
        except FlagprofError as error:
            rank.warnings.append(str(error))
            if not is_unfinished:
                why_uncounted = _UNREADABLE
        else:
            rank.absorb(part)
            counted = {step.step for step in part.steps}
            # Nobody tells the manifest that an outer profiler has finished. Its trace can be read, so it has.
            if not is_unfinished or (tool and tool.is_outer):
                why_uncounted = _NO_RANGE
    finished = {record.step: record for record in stored.steps}
    uncounted = [record for record in finished.values() if record.step not in counted]
    rank.add_steps(Step(record.step, record.host_ns, caveats=[why_uncounted]) for record in uncounted)
    return part is not None


def _current_state(stored: StoredCapture, may_be_running: bool) -> CaptureState:
    """The manifest's state, or FINISHING where the trace may yet come."""
    state = stored.capture.state
    if state is CaptureState.RECORDING and (may_be_running or stored.manifest.tool):
        return CaptureState.FINISHING
    if state is CaptureState.SAVED and may_be_running and not stored.manifest.tool and not stored.raw_files():
        return CaptureState.FINISHING  # The trace is being moved here, or its only file is the digest, which follows.
    return state


def _has_finished_files(stored: StoredCapture) -> bool:
    """Whether something can be read of a capture that its manifest does not call saved."""
    if stored.digest_path.exists():
        return True
    files = stored.raw_files()
    tool = stored.manifest.tool
    if tool is None or tool.is_outer:  # An outer profiler's database that is still open is refused as such.
        return bool(files)
    # nsys reports each window as it closes. Others' files are half-written until the profiler has ended.
    return any(path.suffix == ".nsys-rep" for path in files)


def _cut_by_pattern(stored: StoredRank, recorded: Rank, captures: list[StoredCapture], options: LoadOptions) -> Rank:
    """The ranges that the user's pattern finds take the place of the recorded steps."""
    pattern = options.summary.step_pattern
    rank = _new_rank(stored, STEPS_FROM_TRACE)
    rank.versions = recorded.versions
    for each in captures:
        with contextlib.suppress(FlagprofError):  # `recorded` has the warning and the caveat.
            trace = each.trace(options)
            part = summarise_steps(trace, rank.source, find_marks(trace, pattern), options.summary, each.capture.gpu)
            rank.absorb(part)
            rank.step_marker = rank.step_marker or part.step_marker
    if not rank.steps:
        recorded.warnings.append(f"The step pattern {pattern} matches no range, so the recorded steps stand.")
        return recorded
    rank.warnings = recorded.warnings + rank.warnings
    rank.caveats += recorded.all_caveats
    for step in rank.steps:  # What held for any recorded step may hold for each of these.
        step.caveats = list(dict.fromkeys(step.caveats + recorded.all_caveats))
    for check in recorded.checks:
        rank.note_check(check, recorded.result_of(check))
    return rank
