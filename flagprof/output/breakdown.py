"""`flagprof steps --breakdown` for a terminal: where one rank's time goes."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from flagprof.model.summary import Gap, Step
from flagprof.output.text import Page, milliseconds, number

_MOST_GAPS = 5


class _StepGap(NamedTuple):
    step: int
    gap: Gap


def show_breakdown(page: Page, steps: list[Step]) -> None:
    """`steps` are the rank's counted steps, of which there is at least one."""
    _show_parts(page, steps)
    _show_phases(page, steps)
    _show_gaps(page, steps)


def _show_parts(page: Page, steps: list[Step]) -> None:
    wall_ns = sum(step.wall_ns for step in steps if step.wall_ns is not None)
    parts: Counter[str] = Counter()
    for step in steps:
        parts += Counter(step.parts)
    rows = [
        [milliseconds(time_ns / len(steps)), f"{time_ns / wall_ns:.1%}", name] for name, time_ns in parts.most_common()
    ]
    page.line()
    page.table(["ms a step", "share", "part"], rows)


def _show_phases(page: Page, steps: list[Step]) -> None:
    rows = []
    for name in dict.fromkeys(name for step in steps for name in step.phases):
        phases = [step.phases[name] for step in steps if name in step.phases]
        host_ns = sum(phase.host_ns for phase in phases) / len(steps)
        kernels = sum(phase.kernels for phase in phases) / len(steps)
        kernel_ns = sum(phase.kernel_ns for phase in phases) / len(steps)
        rows.append([milliseconds(host_ns), number(kernels), milliseconds(kernel_ns), name])
    if rows:
        page.line()
        page.table(["host ms", "kernels", "kernel ms", "phase"], rows)


def _show_gaps(page: Page, steps: list[Step]) -> None:
    gaps = [_StepGap(step.step, gap) for step in steps for gap in step.gaps]
    gaps.sort(key=lambda found: -found.gap.duration_ns)
    rows = [
        [milliseconds(gap.duration_ns), str(step), milliseconds(gap.offset_ns), gap.host or "untraced code"]
        for step, gap in gaps[:_MOST_GAPS]
    ]
    if rows:
        page.line()
        page.table(["idle ms", "in step", "at ms", "the host was in"], rows)
