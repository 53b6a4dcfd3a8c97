"""What the backends share whose profiler is a program of its own, started around the trainer by the supervisor."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import signal
import subprocess
import threading
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from flagprof.capture import gpu
from flagprof.capture.backends.base import Backend
from flagprof.config.identity import Identity
from flagprof.config.plan import Plan
from flagprof.config.tools import BINARIES, Tool
from flagprof.errors import FlagprofError
from flagprof.model.manifest import CaptureState, ToolRun

WINDOW_RANGE = "flagprof_window"
HELP_TIMEOUT_S = 60
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")  # From Python 3.14, FORCE_COLOR colours the help of AMD's scripts.
_MAX_OPTION_INDENT = 8  # One tab, as nsys has it. Descriptions are indented further.


@dataclass(frozen=True)
class Setting:
    """What a profiler's command line is made from."""

    plan: Plan
    tool: Tool
    binary: str
    help: str
    identity: Identity
    folder: Path
    env: Mapping[str, str]

    def offers(self, option: str) -> bool:
        """Releases differ in ways that their numbers do not tell, so features are read from the help."""
        return option in _listed_options(self.help)


@dataclass(frozen=True)
class Launch:
    command: list[str]
    """Up to the program that it profiles."""
    output: Path
    env: dict[str, str] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    """For the backend in the trainer, which finds them in the manifest."""


class ExternalBackend(Backend):
    state_after_stop = CaptureState.FINISHING
    help_arguments: ClassVar[tuple[str, ...]] = ("--help",)
    required_options: ClassVar[tuple[str, ...]] = ()
    usual_folder: ClassVar[str]
    execs: ClassVar[bool] = False
    """The profiler becomes the trainer, where others start it as a child."""

    @classmethod
    @abstractmethod
    def launch(cls, setting: Setting) -> Launch: ...

    @classmethod
    def read_help(cls, binary: str, env: Mapping[str, str]) -> tuple[int, str]:
        """The exit status and the text of the help that lists every option."""
        return run_bounded([binary, *cls.help_arguments], HELP_TIMEOUT_S, env)

    @staticmethod
    def outer_session(identity: Identity, env: Mapping[str, str]) -> ToolRun | None:
        """The manifest's facts about this profiler, if another launcher has already started it around the rank."""
        return None

    @classmethod
    def inspect(cls, plan: Plan, identity: Identity, folder: Path, env: Mapping[str, str]) -> Setting:
        """Find the profiler and read its help. Refuses one that is missing, does not run or is too old."""
        assert plan.tool
        name, wanted = BINARIES[plan.profiler], plan.tool.binary
        fix = f"Set {plan.profiler.replace('-', '_')}_bin_path to a working {name}."
        places = [wanted, os.path.join(wanted, name), os.path.join(wanted, "bin", name)]
        places += [os.path.join(cls.usual_folder, name)] * (wanted == name)
        binary = next(filter(None, (shutil.which(place, path=env.get("PATH")) for place in places)), None)
        if not binary:
            raise FlagprofError(f"{wanted} {'is not executable' if os.path.isfile(wanted) else 'is not found'}. {fix}")
        binary = os.path.abspath(binary)
        try:
            status, text = cls.read_help(binary, env)
        except OSError as error:
            raise FlagprofError(f"{binary} cannot be run: {error}. {fix}") from None
        setting = Setting(plan, plan.tool, binary, text, identity, folder, env)
        if missing := [option for option in cls.required_options if not setting.offers(option)]:
            if "shared libraries" in text:
                fix = "Add that library's folder to LD_LIBRARY_PATH; for DTK that is <dtk>/dcc/lib."
            cause = (
                f"fails with: {text.strip()[-300:]}" if status else f"has no {missing[0]} in its help, so it is too old"
            )
            raise FlagprofError(f"{binary} {cause}. {fix}")
        return setting

    def control(self, what: str, call: Callable[[], object]) -> None:
        """Make a library call that may hang, and wait for it no longer than the time-out."""
        errors: list[Exception] = []
        device = gpu.cuda() and gpu.cuda().current_device()

        def work() -> None:
            try:
                if device is not None:
                    gpu.cuda().set_device(device)
                call()
            except Exception as error:
                errors.append(error)

        thread = threading.Thread(target=work, name="flagprof-control", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # Python 3.12 starts no thread while it exits.
            work()
        else:
            thread.join(self.timeout_s)
        if thread.is_alive():
            raise TimeoutError(f"{what} did not return in {self.timeout_s:g} s")
        if errors:
            raise errors[0]

    @property
    def tool_run(self) -> ToolRun:
        assert self.manifest.tool
        return self.manifest.tool

    @property
    def timeout_s(self) -> float:
        return (self.plan.tool or Tool("")).control_timeout_s

    def leaving(self, number: int | None) -> None:
        """Tell the shim that this process now writes the report, and must get no more signals."""
        if self.writes_at_exit and self.tool_run.leaving_file:
            with contextlib.suppress(OSError):
                Path(self.tool_run.leaving_file).write_text(str(number or ""))


def _listed_options(help_text: str) -> set[str]:
    """The options that have an entry of their own. A description or an example may name one that the release lacks."""
    options: set[str] = set()
    for line in _COLOUR.sub("", help_text).expandtabs().splitlines():
        entry = line.lstrip()
        indent = len(line) - len(entry)
        if entry.startswith("-") and indent <= _MAX_OPTION_INDENT:
            spellings = entry.partition("  ")[0]  # Such as `-d DIR, --output-directory DIR`.
            options.update(re.findall(r"(?:^|, )(-[\w-]+)", spellings))
    return options


def run_bounded(command: list[str], timeout_s: float, env: Mapping[str, str]) -> tuple[int, str]:
    """Run a profiler's own command, out of reach of the rank's signals. Raises TimeoutError after ending it."""
    with subprocess.Popen(
        command,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=timeout_s)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise TimeoutError(f"`{' '.join(command)}` did not return in {timeout_s:g} s") from None
    return process.returncode, output.decode(errors="replace")
