"""Count a trace of our own, of which the step records tell what it should hold."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from flagprof.analysis.completeness import Finding, Level
from flagprof.analysis.steps import summarise_steps
from flagprof.analysis.summary import Lens, Rank
from flagprof.analysis.timeline import Mark, find_marks
from flagprof.traces.model import Trace


def summarise_capture(
    trace: Trace, capture: Mapping[str, Any], records: Sequence[Mapping[str, Any]], lens: Lens
) -> Rank:
    """`capture` is the manifest's entry, and `records` are those of the steps that finished in it."""
    marks, by_time = recorded_marks(trace, records)
    rank = summarise_steps(trace, capture["name"], marks, lens, gpu_expected=capture["gpu"])
    if by_time and marks:
        rank.warnings.append("The trace has no step markers, so steps were cut by their recorded times.")
    for step in rank.steps:
        if capture["failed"]:
            step.findings.append(Finding(Level.SUSPECT, "a call to start or stop the profiler failed"))
        if capture.get("notes", {}).get("stopped_early"):
            step.findings.append(
                Finding(Level.LOSSY, "Kineto stopped early, as its buffers were full; capture fewer steps")
            )
        if rank.kernels and not step.kernels and step.completeness != "lossy":
            step.findings.append(Finding(Level.SUSPECT, "the trace has kernels, but none in this step"))
    return rank


def recorded_marks(trace: Trace, records: Sequence[Mapping[str, Any]]) -> tuple[list[Mark], bool]:
    """The ranges of the steps that finished, and whether they are the recorded times, for want of markers."""
    finished = {record["step"]: record for record in records}
    # A range may have been opened for a step that never finished, and some tools cut a range into its two ends.
    marked = {
        mark.step: mark
        for mark in find_marks(trace)
        if mark.step in finished and 2 * (mark.end_ns - mark.start_ns) >= finished[mark.step]["host_ns"]
    }
    marks = list(marked.values())
    by_time = not marks and len(trace.kernels) > 0
    if by_time:
        processes, counts = np.unique(trace.kernels["process"], return_counts=True)
        busiest = int(processes[counts.argmax()])
        for step, record in finished.items():
            start_ns = record.get("boot_ns", 0) if trace.info.clock == "boot" else record["start_ns"]
            marks.append(Mark(step, start_ns, start_ns + record["host_ns"], busiest))
    marks.sort(key=lambda mark: mark.start_ns)
    return marks, by_time
