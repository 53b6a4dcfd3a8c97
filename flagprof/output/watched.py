"""What a watched rank has timed and noticed with no profiler, in sentences."""

from __future__ import annotations

from statistics import fmean

from flagprof.model.parts import PHASES
from flagprof.model.step import Step
from flagprof.model.summary import Stall
from flagprof.output.text import milliseconds

_MOST_STALLS = 3


def parts_lines(steps: list[Step]) -> list[str]:
    """The means of the steps' parts."""
    lines = []
    records = [step.record for step in steps if step.record and step.record.gc_ns is not None]
    if records:
        parts = _means([record.inside_ns or {} for record in records])
        parts.append(f"garbage collection {milliseconds(fmean(record.gc_ns or 0 for record in records))}")
        lines.append(f"Mean ms on the host: {', '.join(parts)}.")
    on_device = [step.device for step in steps if step.device]
    if parts := _means([record.inside_ns for record in on_device]):
        line = f"Mean ms on the GPU, waits included, in {len(on_device)} steps: {', '.join(parts)}."
        if peak_bytes := max(record.peak_bytes or 0 for record in on_device):
            line += f" Peak memory {peak_bytes / 2**30:.2f} GiB."
        lines.append(line)
    return lines


def _means(steps_ns: list[dict[str, int]]) -> list[str]:
    timed = [name for name in PHASES if any(name in parts_ns for parts_ns in steps_ns)]
    return [f"{name} {milliseconds(fmean(parts_ns.get(name, 0) for parts_ns in steps_ns))}" for name in timed]


def stall_lines(stalls: list[Stall]) -> list[str]:
    """The latest few."""
    lines = []
    if len(stalls) > _MOST_STALLS:
        lines.append(f"It has stalled {len(stalls)} times.")
    for stall in stalls[-_MOST_STALLS:]:
        where = f"at step {stall.step} ({stall.activity})" if stall.activity else f"at step {stall.step}"
        seconds = f"{stall.duration_ns / 1e9:.0f} s"
        if stall.resumed:
            lines.append(f"It stalled {where} for {seconds}, and moved again.")
        else:
            lines.append(f"It stalled {where}, and has not moved in {seconds} or more.")
    return lines
