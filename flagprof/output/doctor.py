"""`flagprof doctor` for a terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from flagprof.output.text import Page, milliseconds, number

if TYPE_CHECKING:
    from flagprof.doctor.examine import Diagnosis, Examination
    from flagprof.doctor.phases import Phase


def show_diagnosis(page: Page, diagnosis: Diagnosis) -> None:
    page.line(diagnosis.verdict.replace("_", " "), "complete" if diagnosis.is_healthy else "lossy")
    if diagnosis.device:
        page.line(f"{diagnosis.device}, torch {diagnosis.torch}, runtime {diagnosis.runtime}")
    if rows := _rows(diagnosis):
        page.table(["profiler", "phase", "launched", "traced", "overhead", "result"], rows)
    for examination in diagnosis.profilers:
        for phase in examination.phases:
            for note in _notes(phase):
                page.line(f"  {examination.profiler}, {phase.name}: {note}")
    for name, why in diagnosis.not_installed.items():
        page.line(f"  Not examined: {name}. {why}", "dim")
    if diagnosis.libraries:
        page.line()
        page.line("Libraries that torch mapped", "bold")
        for library in diagnosis.libraries:
            origin = str(library.origin)
            if library.system_path:
                origin += f": {library.system_path}"
            page.line(f"  {library.path} ({origin})")
    if diagnosis.advice:
        page.line()
    for line in diagnosis.advice:
        page.line(line)


def _rows(diagnosis: Diagnosis) -> list[list[str]]:
    rows = []
    if diagnosis.unprofiled_step_ns:
        rows.append(["none", "training", "-", "-", "-", f"{milliseconds(diagnosis.unprofiled_step_ns)} ms a step"])
    for examination in diagnosis.profilers:
        for phase in examination.phases:
            overhead = _overhead(examination) if phase.is_training else "-"
            counts = [number(phase.launched), number(phase.traced)]
            rows.append([examination.profiler, str(phase.name), *counts, overhead, _result(phase)])
    return rows


def _notes(phase: Phase) -> list[str]:
    """Why the phase has no answer, or not the right one."""
    if phase.error:
        return [phase.error]
    if phase.whole:
        return []
    return phase.notes


def _overhead(examination: Examination) -> str:
    overhead = examination.overhead
    noise = examination.overhead_noise
    if noise is None:
        return "-"
    figure = "cannot tell" if overhead is None else f"{overhead:+.0%}"
    return f"{figure} (noise {noise:.0%})"


def _result(phase: Phase) -> str:
    if phase.hung:
        return "timed out"
    if phase.error:
        return "failed"
    if not phase.launched:
        return "launches not visible"
    return f"{number(phase.traced)} of {number(phase.launched)}"
