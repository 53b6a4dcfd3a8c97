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

from flagprof.capture.backends.launcher import Setting, find_launcher
from flagprof.config import handover, profilers
from flagprof.config.identity import Identity
from flagprof.config.plan import Plan
from flagprof.errors import FlagprofError
from flagprof.runner import flagscale, signals
from flagprof.store.publishing import check_writable, publishing

_PR_SET_PDEATHSIG = 1
_FIRST_SIGNAL_STATUS = 128


@dataclass
class Node:
    """All that a node needs to know. It travels to the node's agent as JSON."""

    host: str
    ranks: list[int]
    selected: list[int]
    """Those of its ranks that are profiled."""
    ranks_are_fixed: bool
    """False under a dynamic rendezvous, which may give this node other ranks."""
    plan: dict[str, Any] | None
    """The plan as JSON, or None where profiling is off."""
    env: dict[str, str]
    checkout: str | None
    """FlagScale's checkout, if the trainer is one of FlagScale's."""
    folder: str | None
    """Where torchrun starts, if not in the current folder."""
    torchrun: list[str]
    """torchrun's own flags."""
    stopping_signals: list[int]
    """The signals that torchrun handles."""
    program: list[str]
    """The trainer's script or module, and its arguments."""
    files: dict[str, str]
    """The paths and texts of the files that the trainer needs to find."""
    _setting: Setting | None = None
    """What an external profiler's help says, kept so that it is asked once for all ranks."""

    @property
    def entrypoint(self) -> str:
        return self.program[0]

    @property
    def arguments(self) -> list[str]:
        return self.program[1:]

    @property
    def _runs_module(self) -> bool:
        return "--module" in self.torchrun

    def command(self) -> list[str]:
        return [sys.executable, "-m", "torch.distributed.run", *self.torchrun, "--", *self.program]

    def rank_command(self, rank: int) -> list[str]:
        """What one rank amounts to, once torchrun and the wrapper have done their part. It is only shown."""
        command = [self._python(), "-u"]
        if self._runs_module:
            command.append("-m")
        command += self.program
        if self.plan is None or rank not in self.selected:
            return command
        try:
            return self.profiler_command(rank) + command
        except FlagprofError:  # Its options depend on its help, which a login node may not be able to ask for.
            return [self.plan["tool"]["binary"], "...", *command]

    def _python(self) -> str:
        return handover.trainers_python(os.environ | self.env)

    def environment(self) -> dict[str, str]:
        """What torchrun gets on top of this process's own variables."""
        env = self.env | {handover.PYTHON: self._python()}
        env.pop(handover.CONFIG, None)
        if self.checkout:
            search_path = flagscale.search_path(self.checkout)
            if users_path := (os.environ | env).get("PYTHONPATH"):
                search_path.append(users_path)
            env["PYTHONPATH"] = os.pathsep.join(search_path)
        if self.plan is None:
            env["PYTHON_EXEC"] = env[handover.PYTHON]
            return env
        env["PYTHON_EXEC"] = find_wrapper()
        env[handover.PLAN] = json.dumps(self.plan)
        if self.ranks_are_fixed:
            env[handover.SELECTED] = ",".join(map(str, self.selected))
        return env

    def check(self) -> None:
        """Refuse a node that cannot run its part. This has to be called on that node."""
        if importlib.util.find_spec("torch") is None:
            raise FlagprofError(f"{sys.executable} has no torch. Install flagprof into the trainer's environment.")
        folder = self.folder or os.getcwd()
        if not os.path.isdir(folder):
            raise FlagprofError(f"{folder} is no folder. Set build_dir to FlagScale's checkout on that node.")
        if not self._runs_module and not os.path.exists(os.path.join(folder, self.entrypoint)):
            raise FlagprofError(
                f"The trainer {self.entrypoint} is not found from {folder}. Correct experiment.task.entrypoint."
            )
        for path in self.files:
            check_writable(Path(path).parent, "experiment.exp_dir")
        if self.plan and (self.selected or not self.ranks_are_fixed):
            plan = Plan.from_json(self.plan)
            check_writable(Path(plan.directory))
            if plan.tool and plan.tool.output_dir:
                key = profilers.find_planned(plan.profiler).key("output_dir")
                check_writable(Path(plan.tool.output_dir), key)
            self.profiler_command(self.ranks[0])

    def profiler_command(self, rank: int) -> list[str]:
        """What an external profiler would put before this rank's command. Refuses one that cannot run here."""
        if self.plan is None:
            return []
        plan = Plan.from_json(self.plan)
        if plan.tool is None:
            return []
        launcher = find_launcher(plan.profiler)
        if self._setting is None:
            self._setting = launcher.inspect(plan, Identity(), Path(), os.environ | self.env)
        identity = Identity(rank, local_rank=self.ranks.index(rank))
        folder = Path(plan.directory, self.env.get(handover.RUN_ID, "RUN"), f"rank{rank}-attempt0-HOST-PID")
        return launcher.launch(dataclasses.replace(self._setting, identity=identity, folder=folder)).command

    def start(self, output: int, errors: int | None = None) -> subprocess.Popen[bytes]:
        """Start torchrun in a session of its own, so that it gets each signal once, from us. It ends if we do."""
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
    """The status as a shell would report it. `subprocess` gives the negated number of a signal that killed."""
    if returncode < 0:
        return status_after_signal(-returncode)
    return returncode


def status_after_signal(number: int) -> int:
    return _FIRST_SIGNAL_STATUS + number


def _end_with_parent() -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def find_wrapper() -> str:
    """The wrapper beside this command, in this Python's scripts, in this checkout, or else on the PATH."""
    folders = [os.path.dirname(sys.argv[0]), sysconfig.get_path("scripts"), str(Path(__file__).parents[2] / "launch")]
    own_folders = os.pathsep.join(folder for folder in folders if folder)
    if found := shutil.which(handover.WRAPPER, path=own_folders) or shutil.which(handover.WRAPPER):
        return os.path.abspath(found)
    raise FlagprofError(f"{handover.WRAPPER} is not installed beside flagprof. Install flagprof again with pip.")
