"""Put the probe's phases together into a verdict for each profiler."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from flagprof.analysis.statistics import Estimate, margin
from flagprof.capture.backends import EXTERNAL
from flagprof.config.identity import Identity
from flagprof.config.plan import PROFILERS
from flagprof.doctor import libraries
from flagprof.doctor.libraries import Library
from flagprof.doctor.phases import Phase, Probe, run_phase
from flagprof.errors import FlagprofError

EXIT_CODES = {
    "healthy": 0,
    "loses_graph_kernels": 10,
    "loses_eager_kernels": 11,
    "traces_nothing": 12,
    "hangs": 13,
    "no_gpu": 14,
    "probe_failed": 2,
}
"""From the best verdict to the worst."""

_UNPROFILED_RUNS = 4
_USEFUL_NOISE = 0.1
"""An overhead that lies inside its noise is given only if the noise is below this."""

_ADVICE = {
    "loses_graph_kernels": "Counts of steps that replay graphs are too low here. On ROCm 7.2.0, use 7.2.2 or later.",
    "loses_eager_kernels": "No count can be trusted here. Check for a buffer cap, such as KINETO_CONFIG sets.",
    "traces_nothing": "Another profiler or monitor may hold the tracer, or the tracer may not match the driver.",
    "hangs": "If the machine is only slow, raise --timeout. Otherwise this profiler would hang a job too.",
    "no_gpu": "Run doctor on a GPU node, in the trainer's environment.",
}


@dataclass
class Examination:
    profiler: str
    verdict: str
    phases: list[Phase]
    overhead: float | None = None
    """The training step under this profiler, against the same with none: 0.1 is 10% slower. None if it cannot tell."""
    overhead_noise: float | None = None
    """Half the width of its 95% interval, from how much the unprofiled runs differ."""

    def measure_overhead(self, unprofiled_ns: list[int]) -> None:
        step_ns = next((phase.step_ns for phase in self.phases if phase.name == "training"), None)
        if not step_ns or len(unprofiled_ns) < 2:
            return
        base_ns = fmean(unprofiled_ns)
        noise_ns = margin([Estimate.of([each]) for each in unprofiled_ns], [Estimate.of([step_ns])]) or 0
        overhead, self.overhead_noise = step_ns / base_ns - 1, noise_ns / base_ns
        is_possible = overhead + self.overhead_noise >= 0  # No profiler speeds a step up, so something else changed.
        if is_possible and self.overhead_noise <= max(overhead, _USEFUL_NOISE):
            self.overhead = overhead


@dataclass
class Diagnosis:
    verdict: str = "healthy"
    device: str | None = None
    torch: str | None = None
    runtime: str | None = None
    profilers: list[Examination] = field(default_factory=list)
    unprofiled_step_ns: int | None = None
    not_installed: dict[str, str] = field(default_factory=dict)
    libraries: list[Library] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)


def diagnose(probe: Probe, profiler: str | None, everything: bool, announce: Callable[[str], None]) -> Diagnosis:
    """Examine one profiler, or with `everything` a training run and each profiler that is installed."""
    diagnosis = Diagnosis()
    facts: dict[str, Any] = {}
    mapped: set[str] = set()

    def run(chosen: str | None, name: str) -> Phase:
        announce(f"{chosen or 'no profiler'}: {name}")
        phase, report = run_phase(probe, chosen, name)
        facts.update(report)
        mapped.update(report.get("libraries", ()))
        return phase

    chosen = _choose(probe, profiler, everything, diagnosis)
    unprofiled = [run(None, "training")] if everything else []
    for each in chosen:
        phases: list[Phase] = []
        for name in ("eager", "graph", "training")[: 2 + everything]:
            if "no_gpu" not in facts and not any(phase.hung for phase in phases):
                phases.append(run(each, name))
        if "no_gpu" not in facts:
            diagnosis.profilers.append(Examination(each, _verdict(phases), phases))
            if unprofiled and unprofiled[-1].step_ns:  # In turns, so that they meet what the profiled runs meet.
                unprofiled.append(run(None, "training"))
    while 0 < len(unprofiled) < _UNPROFILED_RUNS and unprofiled[-1].step_ns:
        unprofiled.append(run(None, "training"))
    if unprofiled_ns := [phase.step_ns for phase in unprofiled if phase.step_ns]:
        diagnosis.unprofiled_step_ns = round(fmean(unprofiled_ns))
        for examination in diagnosis.profilers:
            examination.measure_overhead(unprofiled_ns)

    verdicts = [each.verdict for each in diagnosis.profilers] + ["no_gpu"] * ("no_gpu" in facts)
    diagnosis.verdict = max(verdicts, key=list(EXIT_CODES).index)
    diagnosis.device, diagnosis.torch, diagnosis.runtime = (facts.get(key) for key in ("device", "torch", "runtime"))
    diagnosis.libraries = libraries.identify(sorted(mapped), os.environ)
    diagnosis.advice = [f"{facts['no_gpu']}."] if "no_gpu" in facts else []
    diagnosis.advice += [_ADVICE[verdict] for verdict in dict.fromkeys(verdicts) if verdict in _ADVICE]
    if diagnosis.verdict not in ("healthy", "no_gpu"):
        diagnosis.advice += libraries.repair(diagnosis.libraries)
    elif any(library.origin == "preloaded" for library in diagnosis.libraries):
        diagnosis.advice += ["This holds with LD_PRELOAD only.", *libraries.repair(diagnosis.libraries)]
    return diagnosis


def _choose(probe: Probe, profiler: str | None, everything: bool, diagnosis: Diagnosis) -> list[str]:
    """The profilers to examine. One that was asked for by name must be there."""
    if profiler == "rocprof-compute":
        raise FlagprofError("rocprof-compute records counters and no trace. Probe rocprofv3, which it is built on.")
    chosen = []
    for name in (
        [each for each in PROFILERS if each != "rocprof-compute"] if everything and not profiler else [profiler]
    ):
        plan = probe.plan(name)
        try:
            if plan.tool:
                EXTERNAL[plan.profiler].inspect(plan, Identity(), Path(), os.environ)
            if plan.profiler == "cupti" and everything and not os.path.exists("/dev/nvidiactl"):
                raise FlagprofError("It needs an NVIDIA GPU.")
        except FlagprofError as error:
            if profiler or not everything:
                raise
            diagnosis.not_installed[plan.profiler] = str(error)
        else:
            chosen.append(plan.profiler)
    return chosen


def _verdict(phases: list[Phase]) -> str:
    if any(phase.hung for phase in phases):
        return "hangs"
    if any(phase.error for phase in phases):
        return "probe_failed"
    if not any(phase.traced for phase in phases):
        return "traces_nothing"
    eager, graph, *training = phases
    if not eager.whole or any((phase.traced or 0) < (phase.launched or 1) for phase in training):
        return "loses_eager_kernels"
    return "healthy" if graph.whole else "loses_graph_kernels"
