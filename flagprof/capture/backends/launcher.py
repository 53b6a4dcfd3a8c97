"""The side of an external profiler that runs before the trainer: find its program, read its help, build its command."""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from flagprof import plugins
from flagprof.config import profilers
from flagprof.config.identity import Identity
from flagprof.config.plan import Plan
from flagprof.config.profilers import Profiler
from flagprof.config.tools import Tool
from flagprof.errors import FlagprofError
from flagprof.model.manifest import ToolRun

WINDOW_RANGE = "flagprof_window"
"""The name of the range that opens and closes the window, for a profiler that is switched by a range."""
HELP_TIMEOUT_S = 60
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")  # From Python 3.14, FORCE_COLOR colours the help of AMD's scripts.
_MAX_OPTION_INDENT = 8  # One tab, as nsys has it. Descriptions are indented further.
_QUOTED_CHARACTERS = 300


@dataclass(frozen=True)
class Setting:
    """What a profiler's command line is made from."""

    plan: Plan
    tool: Tool
    binary: str
    """The absolute path of the program."""
    help: str
    identity: Identity
    folder: Path
    """The rank's folder."""
    env: Mapping[str, str]

    def offers(self, option: str) -> bool:
        """Releases differ in ways that their numbers do not tell, so features are read from the help."""
        return option in _listed_options(self.help)


@dataclass(frozen=True)
class Launch:
    command: list[str]
    """The profiler's command line, up to the program that it profiles."""
    output: Path
    """The folder that the profiler writes to."""
    env: dict[str, str] = field(default_factory=dict)
    """The variables to add to the profiler's environment."""
    notes: dict[str, Any] = field(default_factory=dict)
    """JSON values for the backend in the trainer, which finds them in `tool_run.notes`."""


class Reply(NamedTuple):
    """How one of a profiler's own commands ended."""

    status: int
    output: str

    @property
    def last_words(self) -> str:
        """The end of the output, short enough for a message."""
        return self.output.strip()[-_QUOTED_CHARACTERS:]


class Launcher(ABC):
    help_arguments: ClassVar[tuple[str, ...]] = ("--help",)
    required_options: ClassVar[tuple[str, ...]] = ()
    """A release whose help lacks one of these is refused as too old."""
    usual_folder: ClassVar[str | None] = None
    """Where the program is looked for if it is not on the PATH."""
    execs: ClassVar[bool] = False
    """The profiler becomes the trainer, where others start it as a child."""

    def __init__(self, profiler: Profiler) -> None:
        self.profiler = profiler

    @abstractmethod
    def build(self, setting: Setting) -> Launch:
        """The command for one rank. It starts and writes nothing, and raises FlagprofError for a bad setting."""

    def read_help(self, binary: str, env: Mapping[str, str]) -> Reply:
        """The help that lists every option."""
        return run_bounded([binary, *self.help_arguments], HELP_TIMEOUT_S, env)

    def outer_session(self, identity: Identity, env: Mapping[str, str]) -> ToolRun | None:
        """The manifest's facts about this profiler, if another launcher has already started it around the rank."""
        return None

    def launch(self, setting: Setting) -> Launch:
        """As `build`, with any failure as a message."""
        with plugins.blaming(f"The launcher of {self.profiler.name}"):
            return self.build(setting)

    def inspect(self, plan: Plan, identity: Identity, folder: Path, env: Mapping[str, str]) -> Setting:
        """Find the profiler and read its help. Refuses one that is missing, does not run or is too old."""
        assert plan.tool and self.profiler.program
        name = self.profiler.program.binary
        fix = f"Set {self.profiler.key('bin_path')} to a working {name}."
        wanted = plan.tool.binary
        binary = self._find_binary(wanted, name, env)
        if binary is None:
            fault = "is not executable" if os.path.isfile(wanted) else "is not found"
            raise FlagprofError(f"{wanted} {fault}. {fix}")
        with plugins.blaming(f"The launcher of {self.profiler.name}"):
            try:
                reply = self.read_help(binary, env)
            except OSError as error:
                raise FlagprofError(f"{binary} cannot be run: {error}. {fix}") from None

        setting = Setting(plan, plan.tool, binary, reply.output, identity, folder, env)
        missing = [option for option in self.required_options if not setting.offers(option)]
        if not missing:
            return setting
        if "shared libraries" in reply.output:
            fix = "Add that library's folder to LD_LIBRARY_PATH; for DTK that is <dtk>/dcc/lib."
        if reply.status:
            raise FlagprofError(f"{binary} fails with: {reply.last_words}. {fix}")
        raise FlagprofError(f"{binary} has no {missing[0]} in its help, so it is too old. {fix}")

    def _find_binary(self, wanted: str, name: str, env: Mapping[str, str]) -> str | None:
        """`wanted` may be the program, its folder, or the root of its installation."""
        places = [wanted, os.path.join(wanted, name), os.path.join(wanted, "bin", name)]
        if wanted == name and self.usual_folder:
            places.append(os.path.join(self.usual_folder, name))
        for place in places:
            if found := shutil.which(place, path=env.get("PATH")):
                return os.path.abspath(found)
        return None


def find_launcher(name: str) -> Launcher:
    """The launcher of the external profiler that a plan names."""
    profiler = profilers.find_planned(name)
    assert profiler.program
    with plugins.blaming(f"The launcher of {name}"):
        launcher: Launcher = plugins.load_class(profiler.program.launcher, Launcher)(profiler)
    return launcher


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


def run_bounded(command: list[str], timeout_s: float, env: Mapping[str, str]) -> Reply:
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
    return Reply(process.returncode, output.decode(errors="replace"))
