"""One rank's folder: its manifest, records and captures as one summary, and the way back to its events."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

from flagprof.errors import FlagprofError
from flagprof.load import stalls
from flagprof.load.captures import StoredCapture
from flagprof.load.delivery import DELIVERED, check_delivery
from flagprof.load.options import LoadOptions
from flagprof.load.runs import StoredRank, is_alive
from flagprof.model.categories import UNNAMED_KERNELS
from flagprof.model.groups import Place
from flagprof.model.manifest import Capture, CaptureState, Manifest, Outcome
from flagprof.model.records import CountsRecord, DeviceRecord, Record, StepRecord
from flagprof.model.step import Step
from flagprof.model.summary import STEPS_FROM_TRACE, Rank, Source
from flagprof.model.timeline import Timeline
from flagprof.model.verdicts import Caveat, CheckResult, Level
from flagprof.store.folder import RankFolder
from flagprof.store.pulse import PULSE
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


def read_rank(stored: StoredRank, options: LoadOptions) -> tuple[Rank, list[StoredCapture]]:
    if stored.manifest.outcome is Outcome.RUNNING:  # It may have moved on while the other ranks were read.
        stored = StoredRank(stored.folder, read_checked_manifest(stored.folder))
    manifest = stored.manifest
    records, damaged_lines = RankFolder(stored.folder).read_records()
    alive = is_alive(manifest)
    may_be_running = alive is not False

    rank = _new_rank(stored, manifest.step_source)
    rank.warnings = list(manifest.problems)
    if damaged_lines:
        rank.warnings.append("Its steps.jsonl is missing or has unreadable lines, so steps may be missing.")
    _add_stalls(rank, stored, records)
    if manifest.outcome is Outcome.RUNNING and not (rank.is_stalled and alive):
        rank.warnings.append(_why_unclosed(manifest, alive))
    if manifest.unwritten_records:
        rank.caveats.append(Caveat(Level.LOSSY, f"{manifest.unwritten_records} step record(s) could not be written"))
        rank.note_check(DELIVERED, CheckResult.FAILED)

    captures = [StoredCapture.of(stored.folder, manifest, capture, records) for capture in manifest.captures]
    by_recorded_steps = replace(options, summary=replace(options.summary, step_pattern=None))
    for capture in captures:
        _add_capture(rank, capture, by_recorded_steps, may_be_running)
    common_caveats = caveats_of_every_step(manifest)
    for step in rank.steps:
        step.caveats += common_caveats
    _add_watched_steps(rank, records)
    _add_profiler_stalls(rank, manifest.captures, records)
    _add_counts_without_a_trace(rank, records)
    if rank.kernels is None and not manifest.captures and not manifest.plan.window.planned:
        rank.caveats.append(Caveat(Level.BLIND, "it is watched, and no step has been captured"))
    rank.steps.sort(key=lambda step: step.step)
    check_delivery(rank, manifest, records, may_be_running)

    if options.summary.step_pattern:
        rank = _cut_by_pattern(stored, rank, captures, options)
    return rank, captures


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


def _add_capture(rank: Rank, stored: StoredCapture, options: LoadOptions, may_be_running: bool) -> None:
    """Add the capture's counted steps, and its other steps with the reason why they have no counts."""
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
    for record in finished.values():
        if record.step not in counted:
            rank.steps.append(Step(record.step, record.host_ns, caveats=[why_uncounted]))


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


def _add_watched_steps(rank: Rank, records: list[Record]) -> None:
    """Add the steps that were only timed, and give every step the time that passed before it."""
    timed = {record.step: record for record in records if isinstance(record, StepRecord)}
    captured = {step.step for step in rank.steps}
    rank.steps += [Step(record.step, record.host_ns) for record in timed.values() if record.step not in captured]
    on_device = {record.step: record for record in records if isinstance(record, DeviceRecord)}
    for step in rank.steps:
        own = step.record = timed.get(step.step)
        step.device = on_device.get(step.step)
        previous = timed.get(step.step - 1)
        if own and previous:
            step.before_ns = _gap_ns(previous, own)
            step.gap_parts = own.before_ns


def _gap_ns(earlier: StepRecord, later: StepRecord) -> int:
    """By the steady clock where both have it, since the Unix clock can be set."""
    if earlier.boot_ns is None or later.boot_ns is None:
        return later.start_ns - earlier.start_ns - earlier.host_ns
    return later.boot_ns - earlier.boot_ns - earlier.host_ns


def _add_profiler_stalls(rank: Rank, captures: list[Capture], records: list[Record]) -> None:
    """A capture's first step comes straight after the profiler's start, unless it had run before, into the ring."""
    steps = {step.step: step for step in rank.steps}
    stalls_ns = {capture.name: capture.start_stall_ns for capture in captures if not capture.steps_from_ring}
    for record in records:
        if isinstance(record, StepRecord) and record.capture in stalls_ns and record.step in steps:
            steps[record.step].stall_ns = stalls_ns.pop(record.capture)


def _add_counts_without_a_trace(rank: Rank, records: list[Record]) -> None:
    """A step may have been counted beside the trainer, while its digest is not there."""
    counts = {record.step: record for record in records if isinstance(record, CountsRecord)}
    for step in rank.steps:
        record = counts.get(step.step)
        if step.kernels is not None or record is None:
            continue
        if record.kernels is None or record.kernel_ns is None or record.wall_ns is None:
            continue
        step.kernels = record.kernels
        step.kernel_ns = record.kernel_ns
        step.wall_ns = record.wall_ns
        if record.kernels:
            step.usage.add(len(rank.names), record.kernels, record.kernel_ns)
            rank.names.append(UNNAMED_KERNELS)
        rank.kernels = (rank.kernels or 0) + record.kernels
        rank.kernel_ns = (rank.kernel_ns or 0) + record.kernel_ns
        rank.unassigned_kernels = rank.unassigned_kernels or 0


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
