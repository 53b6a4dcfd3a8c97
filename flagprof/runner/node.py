"""One node's part of a job: check that it can run, and run torchrun."""

from __future__ import annotations

import dataclasses
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flagprof.capture.backends import EXTERNAL
from flagprof.capture.backends.external import Setting
from flagprof.config import handover
from flagprof.config.identity import Identity
from flagprof.config.plan import Plan
from flagprof.errors import FlagprofError
from flagprof.runner import flagscale, signals
from flagprof.store.publishing import check_writable, publishing


@dataclass
class Node:
    host: str
    ranks: list[int]
    selected: list[int]
    ranks_are_fixed: bool
    """False under a dynamic rendezvous, which may give this node other ranks."""
    plan: dict[str, Any] | None
    env: dict[str, str]
    checkout: str | None
    """FlagScale's, for a trainer of FlagScale's."""
    folder: str | None
    """Where torchrun starts, if not in the current folder."""
    torchrun: list[str]
    stopping_signals: list[int]
    """Those that torchrun handles."""
    program: list[str]
    files: dict[str, str]
    """The paths and texts of the files that the trainer needs to find."""
    _setting: Setting | None = None

    def command(self) -> list[str]:
        return [sys.executable, "-m", "torch.distributed.run", *self.torchrun, "--", *self.program]

    def rank_command(self, rank: int) -> list[str]:
        try:
            profiler = self.profiler_command(rank) if rank in self.selected else []
        except FlagprofError:  # Its options depend on its help, which a login node may not be able to ask for.
            profiler = [(self.plan or {})["tool"]["binary"], "..."]
        return [*profiler, self._python(), "-u", *(["-m"] if "--module" in self.torchrun else []), *self.program]

    def _python(self) -> str:
        return handover.trainers_python(os.environ | self.env)

    def environment(self) -> dict[str, str]:
        """What torchrun gets on top of this process's own variables."""
        env = self.env | {handover.PYTHON: self._python()}
        env.pop(handover.CONFIG, None)
        if self.checkout:
            own = (os.environ | env).get("PYTHONPATH")
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [*flagscale.search_path(self.checkout), own]))
        if self.plan is None:
            return env | {"PYTHON_EXEC": env[handover.PYTHON]}
        env |= {"PYTHON_EXEC": find_wrapper(), handover.PLAN: json.dumps(self.plan)}
        return env | ({handover.SELECTED: ",".join(map(str, self.selected))} if self.ranks_are_fixed else {})

    def check(self) -> None:
        if importlib.util.find_spec("torch") is None:
            raise FlagprofError(f"{sys.executable} has no torch. Install flagprof into the trainer's environment.")
        folder = self.folder or os.getcwd()
        if not os.path.isdir(folder):
            raise FlagprofError(f"{folder} is no folder. Set build_dir to FlagScale's checkout on that node.")
        if "--module" not in self.torchrun and not os.path.exists(os.path.join(folder, self.program[0])):
            raise FlagprofError(
                f"The trainer {self.program[0]} is not found from {folder}. Correct experiment.task.entrypoint."
            )
        for path in self.files:
            check_writable(Path(path).parent, "experiment.exp_dir")
        if self.plan and (self.selected or not self.ranks_are_fixed):
            plan = Plan.from_json(self.plan)
            check_writable(Path(plan.directory))
            if plan.tool and plan.tool.output_dir:
                check_writable(Path(plan.tool.output_dir), "hipprof_output_dir")
            self.profiler_command(self.ranks[0])

    def profiler_command(self, rank: int) -> list[str]:
        """What an external profiler would put before this rank's command. Refuses one that cannot run here."""
        plan = Plan.from_json(self.plan) if self.plan else None
        if not (plan and plan.tool):
            return []
        backend = EXTERNAL[plan.profiler]
        if self._setting is None:
            self._setting = backend.inspect(plan, Identity(), Path(), os.environ | self.env)
        identity = Identity(rank, local_rank=self.ranks.index(rank))
        folder = Path(plan.directory, self.env.get(handover.RUN_ID, "RUN"), f"rank{rank}-attempt0-HOST-PID")
        return backend.launch(dataclasses.replace(self._setting, identity=identity, folder=folder)).command

    def start(self, output: int, errors: int | None = None) -> subprocess.Popen[bytes]:
        """In a session of its own, so that torchrun gets each signal once, from us. It ends if we are killed."""
        for path, text in self.files.items():
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            with publishing(Path(path)) as partial:
                partial.touch(mode=0o600)  # A configuration may hold secrets.
                partial.write_text(text, encoding="utf-8")
        return subprocess.Popen(
            self.command(),
            cwd=self.folder,
            env=os.environ | self.environment(),
            stdin=None if errors is None else subprocess.DEVNULL,  # An agent's standard input carries its orders.
            stdout=output,
            stderr=errors,
            start_new_session=True,
            preexec_fn=_end_with_parent,
        )


def run_here(node: Node, output: int) -> int:
    """Run torchrun, pass signals on, and return its exit status."""
    torchrun = node.start(output)

    def pass_on(number: int) -> None:
        if number in node.stopping_signals:
            torchrun.send_signal(number)
        else:
            signals.notify_ranks(torchrun, number)

    with signals.forwarding(node.stopping_signals, pass_on):
        return exit_status(torchrun.wait())


def exit_status(returncode: int) -> int:
    return returncode if returncode >= 0 else 128 - returncode


def _end_with_parent() -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(1, signal.SIGTERM)  # PR_SET_PDEATHSIG


def find_wrapper() -> str:
    beside = os.pathsep.join([os.path.dirname(sys.argv[0]), sysconfig.get_path("scripts")])
    checkout = str(Path(__file__).parents[2] / "launch")
    for folders in (beside.lstrip(os.pathsep), checkout, None):
        if found := shutil.which(handover.WRAPPER, path=folders):
            return os.path.abspath(found)
    raise FlagprofError(f"{handover.WRAPPER} is not installed beside flagprof. Install flagprof again with pip.")
