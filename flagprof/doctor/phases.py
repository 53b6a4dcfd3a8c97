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

from flagprof.analysis.flat import flat_profile
from flagprof.config import handover
from flagprof.config.plan import Plan, resolve
from flagprof.config.selection import Ranks, Window
from flagprof.errors import FlagprofError
from flagprof.load.loader import load
from flagprof.load.options import LoadOptions
from flagprof.runner.node import find_wrapper

_WARM_UP = 5
_TRAINING_STEPS = 20
_INHERITED = (handover.CONFIG, handover.PLAN, handover.SELECTED, handover.UNSELECTED)


@dataclass(frozen=True)
class Probe:
    nodes: int
    replays: int
    timeout_s: float
    folder: Path
    settings: dict[str, object]
    """More of flagprof's settings, such as a profiler's binary."""

    def plan(self, profiler: str | None) -> Plan:
        # nsys_bin_path also chooses nsys, so the other profilers must not get it.
        own = {
            key: value for key, value in self.settings.items() if key != "nsys_bin_path" or profiler in ("nsys", None)
        }
        # Under someone's nsys, the point is to see what a second client gets, so that is not refused.
        env = {name: value for name, value in os.environ.items() if name != "NSYS_PROFILING_SESSION_ID"}
        plan = resolve(
            {"profile_finish_timeout": self.timeout_s} | own | {"profile": True, "profiler": profiler}, env=env
        )
        assert plan
        return plan


@dataclass
class Phase:
    name: str
    launched: int | None = None
    traced: int | None = None
    step_ns: int | None = None
    hung: bool = False
    error: str | None = None
    """Why there is no answer: the probe itself failed."""
    notes: list[str] = field(default_factory=list)

    @property
    def whole(self) -> bool:
        return self.traced == self.launched and bool(self.traced)


def run_phase(probe: Probe, profiler: str | None, name: str) -> tuple[Phase, dict[str, Any]]:
    """The phase's result, and what its process reported of the machine."""
    folder = probe.folder / f"{profiler or 'none'}-{name}"
    if folder.exists():  # The unprofiled run is repeated.
        folder = folder.with_name(f"{folder.name}-{len(list(probe.folder.glob(f'{folder.name}*'))) + 1}")
    folder.mkdir()
    steps = _TRAINING_STEPS if name == "training" else probe.replays
    command = [find_wrapper(), str(Path(__file__).with_name("probe.py")), name, str(folder / "report.json")]
    command += [f"--nodes={probe.nodes}", f"--warm-up={_WARM_UP}", f"--steps={steps}"]
    env = {name: value for name, value in os.environ.items() if name not in _INHERITED}
    env |= {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "LOCAL_WORLD_SIZE": "1"}
    env.setdefault(handover.PYTHON, sys.executable)
    if profiler:
        window = Window(_WARM_UP, _WARM_UP + steps)
        plan = dataclasses.replace(probe.plan(profiler), window=window, ranks=Ranks(), directory=str(folder))
        env[handover.PLAN] = json.dumps(plan.to_json())
    phase = Phase(name)
    status = _run(command, env, folder / "log", probe.timeout_s)
    report: dict[str, Any] = {}
    with contextlib.suppress(OSError, ValueError):
        report = json.loads((folder / "report.json").read_text())
    phase.step_ns, phase.hung = report.get("step_ns"), status is None
    if status:
        tail = (folder / "log").read_text(errors="replace").strip().splitlines()[-1:]
        phase.error = f"it ended with status {status}: {''.join(tail).removeprefix('[flagprof] error: ')}"
    elif any(folder.rglob("*.qdstrm")):
        phase.error = "this nsys cannot convert its .qdstrm. Use --keep, then QdstrmImporter, then `flagprof steps`."
    elif profiler and phase.step_ns is not None and not phase.hung:
        _count(phase, folder, None if name == "training" else probe.nodes * steps)
    return phase, report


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
                process.wait(5)


def _count(phase: Phase, folder: Path, known: int | None) -> None:
    phase.launched, phase.traced = known, 0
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
