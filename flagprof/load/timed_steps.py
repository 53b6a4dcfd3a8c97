"""Add to a rank's captured steps what its step records say, and the steps that it only watched."""

from __future__ import annotations

from flagprof.load.captures import StoredCapture
from flagprof.model.categories import UNNAMED_KERNELS
from flagprof.model.records import CountsRecord, Record, StepRecord
from flagprof.model.step import Step
from flagprof.model.summary import Rank
from flagprof.model.watched import MixedSteps
from flagprof.store.record_log import RecordLog


def add_timed_steps(rank: Rank, log: RecordLog, captures: list[StoredCapture]) -> None:
    """`rank` has the steps of its captures."""
    counts = _usable_counts(log)
    captured = list(rank.steps)
    numbers = {step.step for step in captured}
    watched = None
    if log.timed is None:
        timed = _steps_of_records(log.records)
    else:
        is_captured = log.timed.numbered(numbers | counts.keys())
        timed = {step.step: step for step in log.timed.only(is_captured)}
        watched = log.timed.only(~is_captured)
    # These are of a capture that the manifest lacks, as where the rank was killed before it could list it.
    captured += [step for number, step in timed.items() if number not in numbers]
    for step in captured:
        if own := timed.get(step.step):
            step.record = own.record
            step.device = own.device
            if own.before_ns is not None:
                step.before_ns = own.before_ns
                step.gap_parts = own.gap_parts
        if step.kernels is None and step.step in counts:
            _add_counts(rank, step, counts[step.step])
    _add_profiler_stalls(captured, captures)
    captured.sort(key=lambda step: step.step)
    rank.steps = MixedSteps(captured, watched) if watched else captured


def _steps_of_records(records: list[Record]) -> dict[int, Step]:
    """What `TimedSteps` gives. For the few steps of a rank that is not watched, its columns would only take time."""
    by_number = {record.step: record for record in records if isinstance(record, StepRecord)}
    steps = {}
    for number, record in by_number.items():
        step = steps[number] = Step(number, record.host_ns, record=record)
        if previous := by_number.get(number - 1):
            step.before_ns = record.gap_since(previous)
            step.gap_parts = record.before_ns
    return steps


def _usable_counts(log: RecordLog) -> dict[int, CountsRecord]:
    """A step may have been counted beside the trainer, while its digest is not there."""
    counts = {record.step: record for record in log.records if isinstance(record, CountsRecord)}
    return {step: each for step, each in counts.items() if None not in (each.kernels, each.kernel_ns, each.wall_ns)}


def _add_counts(rank: Rank, step: Step, record: CountsRecord) -> None:
    step.kernels = kernels = record.kernels or 0
    step.kernel_ns = kernel_ns = record.kernel_ns or 0
    step.wall_ns = record.wall_ns
    if kernels:
        step.usage.add(len(rank.names), kernels, kernel_ns)
        rank.names.append(UNNAMED_KERNELS)
    rank.kernels = (rank.kernels or 0) + kernels
    rank.kernel_ns = (rank.kernel_ns or 0) + kernel_ns
    rank.unassigned_kernels = rank.unassigned_kernels or 0


def _add_profiler_stalls(steps: list[Step], captures: list[StoredCapture]) -> None:
    """A capture's first step comes straight after the profiler's start, unless it had run before, into the ring."""
    by_number = {step.step: step for step in steps}
    for stored in captures:
        if stored.steps and not stored.capture.steps_from_ring:
            by_number[stored.steps[0].step].stall_ns = stored.capture.start_stall_ns
