"""Count a trace of our own, of which the step records tell what it should hold."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from flagprof.model.events import Clock, Trace
from flagprof.model.manifest import Capture, Manifest
from flagprof.model.records import StepRecord
from flagprof.model.summary import Rank, Source, SummaryOptions
from flagprof.model.timeline import Mark
from flagprof.model.verdicts import Caveat, Completeness, Level
from flagprof.summarise.marks import find_marks
from flagprof.summarise.steps import summarise_steps


def summarise_capture(trace: Trace, capture: Capture, records: Sequence[StepRecord], options: SummaryOptions) -> Rank:
    """`records` are those of the steps that finished in the capture."""
    marks, by_time = recorded_marks(trace, records)
    rank = summarise_steps(trace, Source(capture.name), marks, options, gpu_expected=capture.gpu)
    if by_time and marks:
        rank.warnings.append("The trace has no step markers, so steps were cut by their recorded times.")
    for step in rank.steps:
        if capture.failed:
            step.caveats.append(Caveat(Level.SUSPECT, "a call to start or stop the profiler failed"))
        if capture.stopped_early:
            step.caveats.append(
                Caveat(Level.LOSSY, "Kineto stopped early, as its buffers were full; capture fewer steps")
            )
        if rank.kernels and not step.kernels and step.completeness is not Completeness.LOSSY:
            step.caveats.append(Caveat(Level.SUSPECT, "the trace has kernels, but none in this step"))
    return rank


def caveats_of_every_step(manifest: Manifest) -> list[Caveat]:
    """What holds for each of a rank's captured steps, whatever its trace shows."""
    caveats = []
    if manifest.steps_split:
        caveats.append(Caveat(Level.LOSSY, "steps were marked more than once, so each is only a part"))
    if manifest.plan.tool and manifest.plan.tool.counter_groups:
        caveats.append(Caveat(Level.SUSPECT, "counters were collected, which distorts every time"))
    return caveats


def recorded_marks(trace: Trace, records: Sequence[StepRecord]) -> tuple[list[Mark], bool]:
    """The ranges of the steps that finished, and whether they are the recorded times, for want of markers."""
    finished = {record.step: record for record in records}
    # A range may have been opened for a step that never finished, and some tools cut a range into its two ends.
    marked = {
        mark.step: mark
        for mark in find_marks(trace)
        if mark.step in finished and 2 * (mark.end_ns - mark.start_ns) >= finished[mark.step].host_ns
    }
    marks = list(marked.values())
    by_time = not marks and len(trace.kernels) > 0
    if by_time:
        processes, counts = np.unique(trace.kernels["process"], return_counts=True)
        busiest = int(processes[counts.argmax()])
        for record in finished.values():
            start_ns = record.start_ns
            if trace.info.clock is Clock.BOOT:
                start_ns = record.boot_ns or 0
            marks.append(Mark(record.step, start_ns, start_ns + record.host_ns, busiest))
    marks.sort(key=lambda mark: mark.start_ns)
    return marks, by_time
