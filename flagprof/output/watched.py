"""What a watched rank has timed and noticed with no profiler, in sentences."""

from __future__ import annotations

from flagprof.model.events import NONE, Integers
from flagprof.model.parts import PHASES
from flagprof.model.record_columns import ABSENT, NamedTimes
from flagprof.model.summary import Rank, Stall
from flagprof.output.text import milliseconds

_MOST_STALLS = 3


def parts_lines(rank: Rank) -> list[str]:
    """The means of the parts of the steps that it only watched."""
    watched = rank.watched_steps
    if not watched:
        return []
    lines = []
    if with_phases := watched.only(watched.gc_ns != ABSENT):
        parts = _means(watched.host.inside_ns, with_phases.rows)
        parts.append(f"garbage collection {milliseconds(with_phases.gc_ns.mean())}")
        lines.append(f"Mean ms on the host: {', '.join(parts)}.")
    on_device = watched.device_rows
    on_device = on_device[on_device != NONE]
    if parts := _means(watched.device.inside_ns, on_device):
        line = f"Mean ms on the GPU, waits included, in {len(on_device)} steps: {', '.join(parts)}."
        if peak_bytes := watched.device.peak_bytes[on_device].max(initial=0):
            line += f" Peak memory {peak_bytes / 2**30:.2f} GiB."
        lines.append(line)
    return lines


def _means(times: NamedTimes, rows: Integers) -> list[str]:
    sums_ns = times.sums(rows)
    return [f"{name} {milliseconds(sums_ns[name] / len(rows))}" for name in PHASES if name in sums_ns]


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
