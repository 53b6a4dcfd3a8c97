"""The settings of a profiler that is a program of its own."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from flagprof import plugins
from flagprof.config.profilers import Profiler, Program, program_keys
from flagprof.errors import FlagprofError

RERUNS = "Each pass reruns the trainer, and a rank that starts again finds that the others have left."
_COUNTER_OPTIONS = ("--pmc", "--pmc-read", "--pmc-write")
_MAX_TIMEOUT_S = 1e6


@dataclass(frozen=True)
class Tool:
    binary: str
    arguments: list[str] = field(default_factory=list)
    """The user's own, from `<name>_args`."""
    control_timeout_s: float = 30
    finish_timeout_s: float = 1800

    # The rest is set by the `configure` of a program that has a use for it.
    session: str | None = None
    """What the name of each rank's session begins with."""
    output_dir: str | None = None
    """Where the program writes, if not into the rank's folder."""
    domains: list[str] = field(default_factory=list)
    """The APIs to trace."""
    domains_given: bool = False
    """The user chose the domains, so one that the program lacks is an error."""
    group_stream: bool = False
    segment_size: int | None = None

    @property
    def counter_groups(self) -> int:
        """How many of the user's own arguments ask for hardware counters."""
        return sum(option in _COUNTER_OPTIONS for option in self._options)

    def has(self, *options: str) -> bool:
        """Whether the user's own arguments hold one of these options."""
        return any(option in options for option in self._options)

    @property
    def _options(self) -> list[str]:
        """The user's own arguments, each without the value that follows its `=`."""
        return [word.partition("=")[0] for word in self.arguments]


def resolve_tool(profiler: Profiler, settings: Mapping[str, Any], env: Mapping[str, str]) -> Tool | None:
    """None for a profiler that runs inside the trainer. `settings` holds the defaults too."""
    program = profiler.program
    if program is None:
        for key in program_keys(profiler.name):
            if settings.get(key):
                raise FlagprofError(f"{key} is set, but {profiler.name} is no program of its own. Remove it.")
        return None
    tool = Tool(
        binary=_binary(program, settings.get(profiler.key("bin_path")), env),
        arguments=settings.get(profiler.key("args")) or [],
        control_timeout_s=_timeout_s("profile_control_timeout", settings),
        finish_timeout_s=_timeout_s("profile_finish_timeout", settings),
    )
    if program.configure:
        with plugins.blaming(f"Configuring {profiler.name}"):
            tool = program.configure(tool, settings, env)
    _check_arguments(tool, program, profiler.key("args"))
    return tool


def _binary(program: Program, given: str | None, env: Mapping[str, str]) -> str:
    """An absolute path, or a bare name that each node looks for on its own PATH."""
    if not given and program.binary_variable:
        given = env.get(program.binary_variable)
    binary = os.path.expanduser(given or program.binary)
    if os.sep in binary:
        return os.path.abspath(binary)
    return binary


def _timeout_s(key: str, settings: Mapping[str, Any]) -> float:
    seconds: float = settings[key]
    if not 0 < seconds <= _MAX_TIMEOUT_S:
        raise FlagprofError(f"{key} is {seconds}. Set it to between 0 and {_MAX_TIMEOUT_S:,.0f} seconds.")
    return seconds


def _check_arguments(tool: Tool, program: Program, key: str) -> None:
    for option in (*program.reserved_options, "--"):
        if tool.has(option):
            raise FlagprofError(
                f"{key} has {option}, but flagprof sets the window and the output and runs the trainer once. Remove it."
            )
    if tool.counter_groups > 1 or tool.has(*program.rerun_options):
        raise FlagprofError(f"{key} asks for several passes of counters. {RERUNS} Give one --pmc option.")
