"""`flagprof doctor` for a terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from flagprof.output.text import Page, milliseconds, number

if TYPE_CHECKING:
    from flagprof.doctor.examine import Diagnosis, Examination
    from flagprof.doctor.phases import Phase


def show_diagnosis(page: Page, diagnosis: Diagnosis) -> None:
    page.line(diagnosis.verdict.replace("_", " "), "complete" if diagnosis.verdict == "healthy" else "lossy")
    if diagnosis.device:
        page.line(f"{diagnosis.device}, torch {diagnosis.torch}, runtime {diagnosis.runtime}")
    rows = [
        [
            each.profiler,
            phase.name,
            number(phase.launched),
            number(phase.traced),
            _overhead(each) if phase.name == "training" else "-",
            _result(phase),
        ]
        for each in diagnosis.profilers
        for phase in each.phases
    ]
    if diagnosis.unprofiled_step_ns:
        rows.insert(0, ["none", "training", "-", "-", "-", f"{milliseconds(diagnosis.unprofiled_step_ns)} ms a step"])
    if rows:
        page.table(["profiler", "phase", "launched", "traced", "overhead", "result"], rows)
    for each in diagnosis.profilers:
        for phase in each.phases:
            for note in [phase.error] if phase.error else phase.notes * (not phase.whole):
                page.line(f"  {each.profiler}, {phase.name}: {note}")
    for name, why in diagnosis.not_installed.items():
        page.line(f"  Not examined: {name}. {why}", "dim")
    if diagnosis.libraries:
        page.line()
        page.line("Libraries that torch mapped", "bold")
        for library in diagnosis.libraries:
            page.line(f"  {library.path} ({library.origin}{f': {library.system_path}' * bool(library.system_path)})")
    if diagnosis.advice:
        page.line()
    for line in diagnosis.advice:
        page.line(line)


def _overhead(examination: Examination) -> str:
    overhead, noise = examination.overhead, examination.overhead_noise
    if noise is None:
        return "-"
    figure = "cannot tell" if overhead is None else f"{overhead:+.0%}"
    return f"{figure} (noise {noise:.0%})"


def _result(phase: Phase) -> str:
    if phase.hung or phase.error:
        return "timed out" if phase.hung else "failed"
    return f"{number(phase.traced)} of {number(phase.launched)}" if phase.launched else "launches not visible"
