"""Run one phase of the probe in a process of its own, the way that a rank of a real job runs."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flagprof import plugins
from flagprof.analysis.flat import flat_profile
from flagprof.config import handover, profilers
from flagprof.config.plan import Plan, resolve
from flagprof.config.selection import Ranks, Window
from flagprof.enums import StrEnum
from flagprof.errors import FlagprofError
from flagprof.load.loader import load
from flagprof.load.options import LoadOptions
from flagprof.runner.node import find_wrapper

_WARM_UP = 5
_TRAINING_STEPS = 20
_KILLED_WAIT_S = 5
_INHERITED = (handover.CONFIG, handover.PLAN, handover.SELECTED, handover.UNSELECTED)


class Workload(StrEnum):
    """What the probe launches in one phase."""

    EAGER = "eager"
    GRAPH = "graph"
    TRAINING = "training"


@dataclass(frozen=True)
class Probe:
    nodes: int
    """The kernels in each eager round and in the graph."""
    replays: int
    timeout_s: float
    folder: Path
    settings: dict[str, object]
    """More of flagprof's settings, such as a profiler's binary."""

    def plan(self, profiler: str | None) -> Plan:
        settings: dict[str, object] = {"profile_finish_timeout": self.timeout_s, **self.settings}
        env = dict(os.environ)
        for other in profilers.built_in().values():
            # Where the path of a program also chooses its profiler, the other profilers must not get it.
            is_another = profiler is not None and other.name != profilers.canonical_name(profiler)
            if is_another and other.key("bin_path") in other.selectors:
                settings.pop(other.key("bin_path"), None)
            # Under someone's profiler, the point is to see what a second client gets, so that is not refused.
            if other.outer_variable:
                env.pop(other.outer_variable, None)
        plan = resolve(settings | {"profile": True, "profiler": profiler}, env=env)
        assert plan
        return plan


@dataclass
class Phase:
    name: Workload
    launched: int | None = None
    traced: int | None = None
    step_ns: int | None = None
    hung: bool = False
    error: str | None = None
    """Why there is no answer: the probe itself failed."""
    notes: list[str] = field(default_factory=list)

    @property
    def whole(self) -> bool:
        """Whether kernels were launched, and exactly those were traced."""
        return self.traced == self.launched and bool(self.traced)

    @property
    def is_training(self) -> bool:
        return self.name is Workload.TRAINING


def run_phase(probe: Probe, profiler: str | None, workload: Workload) -> tuple[Phase, dict[str, Any]]:
    """The phase's result, and what its process reported of the machine."""
    phase = Phase(workload)
    folder = _new_folder(probe.folder, f"{profiler or 'none'}-{workload}")
    steps = _TRAINING_STEPS if phase.is_training else probe.replays
    command = [find_wrapper(), str(Path(__file__).with_name("probe.py")), workload.value, str(folder / "report.json")]
    command += [f"--nodes={probe.nodes}", f"--warm-up={_WARM_UP}", f"--steps={steps}"]
    env = {name: value for name, value in os.environ.items() if name not in _INHERITED}
    env |= {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "LOCAL_WORLD_SIZE": "1"}
    env.setdefault(handover.PYTHON, sys.executable)
    if profiler:
        window = Window(_WARM_UP, _WARM_UP + steps)
        plan = dataclasses.replace(probe.plan(profiler), window=window, ranks=Ranks(), directory=str(folder))
        env[handover.PLAN] = json.dumps(plan.to_json())

    status = _run(command, env, folder / "log", probe.timeout_s)
    report: dict[str, Any] = {}
    with contextlib.suppress(OSError, ValueError):
        report = json.loads((folder / "report.json").read_text())
    phase.step_ns = report.get("step_ns")
    phase.hung = status is None
    if status:
        phase.error = f"it ended with status {status}: {_last_line(folder / 'log')}"
    elif profiler:
        phase.error = _why_unusable(profiler, folder)
        if not phase.error and phase.step_ns is not None and not phase.hung:
            _count(phase, folder, known=None if phase.is_training else probe.nodes * steps)
    return phase, report


def _new_folder(parent: Path, name: str) -> Path:
    folder = parent / name
    if folder.exists():  # The unprofiled run is repeated.
        earlier = list(parent.glob(f"{name}*"))
        folder = parent / f"{name}-{len(earlier) + 1}"
    folder.mkdir()
    return folder


def _last_line(log: Path) -> str:
    lines = log.read_text(errors="replace").strip().splitlines()
    if not lines:
        return ""
    return lines[-1].removeprefix("[flagprof] error: ")


def _why_unusable(name: str, folder: Path) -> str | None:
    profiler = profilers.find(name)
    if profiler.unusable_output is None:
        return None
    with plugins.blaming(f"Checking the output of {name}"):
        return profiler.unusable_output(folder)


def _run(command: list[str], env: dict[str, str], log_path: Path, timeout_s: float) -> int | None:
    """The exit status, or None after a time-out."""
    with open(log_path, "wb") as log:
        process = subprocess.Popen(
            command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
    try:
        return process.wait(timeout_s)
    except subprocess.TimeoutExpired:
        return None
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            with contextlib.suppress(subprocess.TimeoutExpired):  # A process that is stuck in a driver does not die.
                process.wait(_KILLED_WAIT_S)


def _count(phase: Phase, folder: Path, known: int | None) -> None:
    """`known` is how many kernels were launched. Without it, the trace's own launches are counted."""
    phase.launched = known
    phase.traced = 0
    try:
        (rank,) = load(folder, LoadOptions(use_cache=False)).ranks
    except FlagprofError as error:
        phase.notes.append(str(error))
        return
    phase.notes += rank.warnings
    if known is None:
        phase.launched = sum(step.launches or 0 for step in rank.steps) or None
        phase.traced = sum(step.kernels or 0 for step in rank.steps)
    elif rank.unit == "kernels":
        # The probe launches one kernel over and over. A runtime may add a few of its own.
        calls = [(row.calls_per_step or 0) * len(rank.counted_steps) for row in flat_profile([rank]).rows]
        phase.traced = round(max(calls, default=0)) - sum(step.untimed_kernels or 0 for step in rank.steps)
