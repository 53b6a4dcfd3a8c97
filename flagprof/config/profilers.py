"""How a profiler is declared, and how its declaration is found by name.

A declaration is read on every rank, so it imports next to nothing. It names its backend and its launcher as
`module:Class`, and they are imported only where they run.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any

from flagprof import plugins
from flagprof.errors import FlagprofError

if TYPE_CHECKING:
    from pathlib import Path

    from flagprof.config.tools import Tool

_BUILT_IN_LIST = "flagprof.capture.backends"
"""This module lies above `config`, so it is reached by its name alone."""


@dataclass(frozen=True, kw_only=True)
class Program:
    """The part of a declaration that only a profiler has which is a program of its own."""

    binary: str
    """The program's name, as it is looked for on the PATH."""
    launcher: str
    """Its subclass of `Launcher`, as `module:Class`."""
    reserved_options: tuple[str, ...] = ()
    """Options that are refused, since they take the window or the output away from flagprof."""
    rerun_options: tuple[str, ...] = ()
    """Options that are refused, since they collect counters in several passes."""
    binary_variable: str | None = None
    """A variable that gives the program's path where `<name>_bin_path` is unset."""
    configure: Callable[[Tool, Mapping[str, Any], Mapping[str, str]], Tool] | None = None
    """Returns the tool with what the profiler's own settings and variables add to it."""


@dataclass(frozen=True, kw_only=True)
class Profiler:
    name: str
    """The value of the setting `profiler`: lower case, with hyphens between words."""
    backend: str
    """Its subclass of `Backend`, as `module:Class`."""
    program: Program | None = None
    """None for a profiler that runs inside the trainer."""
    ranks_variable: str | None = None
    """A variable that takes the place of `profile_ranks`."""

    why_not_probed: str | None = None
    """Why `flagprof doctor` cannot examine it, and what to do instead."""
    missing_hardware: Callable[[], str | None] | None = None
    """Says why `flagprof doctor --all` leaves it out on this machine, if it does."""
    unusable_output: Callable[[Path], str | None] | None = None
    """Says why the files that a probe left under a folder cannot be read here, if they cannot."""

    # The rest counts only for built-in profilers, because it is read before a profiler has been chosen.
    own_keys: Mapping[str, Any] = field(default_factory=dict)
    """The name and type of each setting that it has beside `<name>_bin_path` and `<name>_args`."""
    listed_words: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For each setting whose flag takes several words: the words that continue it, in upper case."""
    selectors: tuple[str, ...] = ()
    """Settings that choose this profiler when they are set."""
    switch: str | None = None
    """A setting that also implies `profile`."""
    outer_variable: str | None = None
    """A variable that is set in a job that the user has put under this profiler."""
    outer: Profiler | None = None
    """What takes its place in such a job. The user cannot choose that one by name."""

    def key(self, suffix: str) -> str:
        """The name of one of its settings, such as `rocprof_sys_args` for `args`."""
        return f"{self.name.replace('-', '_')}_{suffix}"

    @property
    def keys(self) -> dict[str, Any]:
        """The name and type of each of its settings."""
        if self.program is None:
            return dict(self.own_keys)
        return {**program_keys(self.name), **self.own_keys}


def program_keys(name: str) -> dict[str, Any]:
    """The two settings that every program has, with their types."""
    prefix = name.replace("-", "_")
    return {f"{prefix}_bin_path": str | None, f"{prefix}_args": Any}


def canonical_name(text: str) -> str:
    return text.strip().lower().replace("_", "-")


@functools.cache
def built_in() -> dict[str, Profiler]:
    """flagprof's own profilers by name. The first is the default."""
    return {profiler.name: profiler for profiler in import_module(_BUILT_IN_LIST).BUILT_IN}


def plugin_names() -> dict[str, str]:
    """The names of other packages' profilers, each with its entry point's own spelling."""
    spellings = {canonical_name(spelling): spelling for spelling in plugins.names(plugins.PROFILERS)}
    return {name: spelling for name, spelling in spellings.items() if name not in built_in()}


def find(name: str) -> Profiler:
    """The profiler that a user names. Entry points are read only for a name that is not built in."""
    name = canonical_name(name)
    if name in built_in():
        return built_in()[name]
    offered = plugin_names()
    if name not in offered:
        choices = ", ".join([*built_in(), *offered])
        raise FlagprofError(f"flagprof has no profiler {name!r}. Set profiler to one of: {choices}.")
    profiler = plugins.load(plugins.PROFILERS, offered[name], Profiler)
    if profiler.name != name:
        raise FlagprofError(f"The plugin {name} declares a profiler named {profiler.name!r}. {plugins.FIX}")
    return profiler


def find_planned(name: str) -> Profiler:
    """The profiler that a plan names, which may be the outer form of another."""
    for profiler in built_in().values():
        if profiler.outer and profiler.outer.name == name:
            return profiler.outer
    if name not in built_in() and name not in plugin_names():
        raise FlagprofError(f"No package offers the profiler {name} to this Python. Install its package here too.")
    return find(name)
