"""Put the probe's phases together into a verdict for each profiler."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from flagprof import plugins
from flagprof.analysis.statistics import Estimate, margin
from flagprof.capture.backends.launcher import find_launcher
from flagprof.config import profilers
from flagprof.config.identity import Identity
from flagprof.config.plan import Plan
from flagprof.doctor import libraries
from flagprof.doctor.libraries import Library, Origin
from flagprof.doctor.phases import Phase, Probe, Workload, run_phase
from flagprof.enums import StrEnum
from flagprof.errors import FlagprofError


class Health(StrEnum):
    """The doctor's verdicts, from the best to the worst."""

    HEALTHY = "healthy"
    LOSES_GRAPH_KERNELS = "loses_graph_kernels"
    LOSES_EAGER_KERNELS = "loses_eager_kernels"
    TRACES_NOTHING = "traces_nothing"
    HANGS = "hangs"
    NO_GPU = "no_gpu"
    PROBE_FAILED = "probe_failed"


EXIT_CODES = {
    Health.HEALTHY: 0,
    Health.LOSES_GRAPH_KERNELS: 10,
    Health.LOSES_EAGER_KERNELS: 11,
    Health.TRACES_NOTHING: 12,
    Health.HANGS: 13,
    Health.NO_GPU: 14,
    Health.PROBE_FAILED: 2,
}

_UNPROFILED_RUNS = 4
_USEFUL_NOISE = 0.1
"""An overhead that lies inside its noise is given only if the noise is below this."""

_ADVICE = {
    Health.LOSES_GRAPH_KERNELS: (
        "Counts of steps that replay graphs are too low here. On ROCm 7.2.0, use 7.2.2 or later."
    ),
    Health.LOSES_EAGER_KERNELS: "No count can be trusted here. Check for a buffer cap, such as KINETO_CONFIG sets.",
    Health.TRACES_NOTHING: "Another profiler or monitor may hold the tracer, or the tracer may not match the driver.",
    Health.HANGS: "If the machine is only slow, raise --timeout. Otherwise this profiler would hang a job too.",
    Health.NO_GPU: "Run doctor on a GPU node, in the trainer's environment.",
}


@dataclass
class Examination:
    profiler: str
    verdict: Health
    phases: list[Phase]
    overhead: float | None = None
    """The training step under this profiler, against the same with none: 0.1 is 10% slower. None if it cannot tell."""
    overhead_noise: float | None = None
    """Half the width of its 95% interval, from how much the unprofiled runs differ."""

    def measure_overhead(self, unprofiled_ns: list[int]) -> None:
        step_ns = next((phase.step_ns for phase in self.phases if phase.is_training), None)
        if not step_ns or len(unprofiled_ns) < 2:
            return
        base_ns = fmean(unprofiled_ns)
        noise_ns = margin([Estimate.of([each]) for each in unprofiled_ns], [Estimate.of([step_ns])]) or 0
        overhead = step_ns / base_ns - 1
        self.overhead_noise = noise_ns / base_ns
        is_possible = overhead + self.overhead_noise >= 0  # No profiler speeds a step up, so something else changed.
        if is_possible and self.overhead_noise <= max(overhead, _USEFUL_NOISE):
            self.overhead = overhead


@dataclass
class Diagnosis:
    verdict: Health = Health.HEALTHY
    device: str | None = None
    torch: str | None = None
    runtime: str | None = None
    profilers: list[Examination] = field(default_factory=list)
    unprofiled_step_ns: int | None = None
    not_installed: dict[str, str] = field(default_factory=dict)
    libraries: list[Library] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)

    @property
    def is_healthy(self) -> bool:
        return self.verdict is Health.HEALTHY


class _Session:
    """Runs phases, and gathers what their processes report of the machine."""

    def __init__(self, probe: Probe, announce: Callable[[str], None]) -> None:
        self._probe = probe
        self._announce = announce
        self.facts: dict[str, Any] = {}
        self.mapped_libraries: set[str] = set()

    @property
    def why_no_gpu(self) -> str | None:
        return self.facts.get("no_gpu")

    def run(self, profiler: str | None, workload: Workload) -> Phase:
        self._announce(f"{workload} under {profiler}" if profiler else f"{workload} without a profiler")
        phase, report = run_phase(self._probe, profiler, workload)
        self.facts.update(report)
        self.mapped_libraries.update(report.get("libraries", ()))
        return phase

    def examine(self, profiler: str, workloads: list[Workload]) -> Examination | None:
        """None on a machine without a GPU. No phase follows one that hangs."""
        phases: list[Phase] = []
        for workload in workloads:
            if self.why_no_gpu or any(phase.hung for phase in phases):
                break
            if workload is not Workload.GRAPH or not self.facts.get("no_graphs"):
                phases.append(self.run(profiler, workload))
        if self.why_no_gpu:
            return None
        return Examination(profiler, _verdict(phases), phases)


def diagnose(probe: Probe, profiler: str | None, everything: bool, announce: Callable[[str], None]) -> Diagnosis:
    """Examine one profiler, or with `everything` a training run and each profiler that is installed."""
    diagnosis = Diagnosis()
    if everything and not profiler:
        chosen, diagnosis.not_installed = _find_installed(probe)
    else:
        chosen = [_require(probe, profiler, check_hardware=everything)]

    session = _Session(probe, announce)
    workloads = [Workload.EAGER, Workload.GRAPH]
    unprofiled: list[Phase] = []
    if everything:
        workloads.append(Workload.TRAINING)
        unprofiled.append(session.run(None, Workload.TRAINING))
    for name in chosen:
        if examination := session.examine(name, workloads):
            diagnosis.profilers.append(examination)
            if unprofiled and unprofiled[-1].step_ns:  # In turns, so that they meet what the profiled runs meet.
                unprofiled.append(session.run(None, Workload.TRAINING))
    while unprofiled and unprofiled[-1].step_ns and len(unprofiled) < _UNPROFILED_RUNS:
        unprofiled.append(session.run(None, Workload.TRAINING))
    if unprofiled_ns := [phase.step_ns for phase in unprofiled if phase.step_ns]:
        diagnosis.unprofiled_step_ns = round(fmean(unprofiled_ns))
        for each in diagnosis.profilers:
            each.measure_overhead(unprofiled_ns)
    _conclude(diagnosis, session)
    return diagnosis


def _conclude(diagnosis: Diagnosis, session: _Session) -> None:
    """Fill in the overall verdict, the machine and the advice."""
    diagnosis.device = session.facts.get("device")
    diagnosis.torch = session.facts.get("torch")
    diagnosis.runtime = session.facts.get("runtime")
    diagnosis.libraries = libraries.identify(sorted(session.mapped_libraries), os.environ)
    verdicts = [each.verdict for each in diagnosis.profilers]
    if session.why_no_gpu:
        verdicts.append(Health.NO_GPU)
        diagnosis.advice.append(f"{session.why_no_gpu}.")
    if session.facts.get("no_graphs"):
        diagnosis.advice.append("Graphs were not tested, since flagprof finds no way to record one on this device.")
    diagnosis.verdict = max(verdicts, key=list(Health).index)
    diagnosis.advice += [_ADVICE[verdict] for verdict in dict.fromkeys(verdicts) if verdict in _ADVICE]
    if diagnosis.verdict not in (Health.HEALTHY, Health.NO_GPU):
        diagnosis.advice += libraries.repair(diagnosis.libraries)
    elif any(library.origin is Origin.PRELOADED for library in diagnosis.libraries):
        diagnosis.advice += ["This holds with LD_PRELOAD only.", *libraries.repair(diagnosis.libraries)]


def _require(probe: Probe, name: str | None, check_hardware: bool) -> str:
    """The name of the profiler that was asked for, or that the settings choose. It must be there."""
    if name and (why := profilers.find(name).why_not_probed):
        raise FlagprofError(why)
    plan = probe.plan(name)
    _check_installed(plan, check_hardware)
    return plan.profiler


def _find_installed(probe: Probe) -> tuple[list[str], dict[str, str]]:
    """The profilers that can be examined here, and for each of the others why it cannot."""
    installed = []
    not_installed = {}
    for name in [*profilers.built_in(), *profilers.plugin_names()]:
        try:
            if profilers.find(name).why_not_probed:
                continue
        except FlagprofError as error:  # It is a broken plugin.
            not_installed[name] = str(error)
            continue
        plan = probe.plan(name)  # A bad setting is refused, and not taken for a missing profiler.
        try:
            _check_installed(plan, check_hardware=True)
        except FlagprofError as error:
            not_installed[name] = str(error)
        else:
            installed.append(name)
    return installed, not_installed


def _check_installed(plan: Plan, check_hardware: bool) -> None:
    if plan.tool:
        find_launcher(plan.profiler).inspect(plan, Identity(), Path(), os.environ)
    profiler = profilers.find(plan.profiler)
    if check_hardware and profiler.missing_hardware:
        with plugins.blaming(f"Checking the hardware for {profiler.name}"):
            if why := profiler.missing_hardware():
                raise FlagprofError(why)


def _verdict(phases: list[Phase]) -> Health:
    if any(phase.hung for phase in phases):
        return Health.HANGS
    if any(phase.error for phase in phases):
        return Health.PROBE_FAILED
    if not any(phase.traced for phase in phases):
        return Health.TRACES_NOTHING
    eager, *later = phases
    if not eager.whole or any(_has_lost_kernels(phase) for phase in later if phase.is_training):
        return Health.LOSES_EAGER_KERNELS
    if any(not phase.whole for phase in later if phase.name is Workload.GRAPH):
        return Health.LOSES_GRAPH_KERNELS
    return Health.HEALTHY


def _has_lost_kernels(training: Phase) -> bool:
    """A trace may not show every launch of a training step, so more kernels than launches are no fault."""
    if not training.traced:
        return True
    return training.launched is not None and training.traced < training.launched
