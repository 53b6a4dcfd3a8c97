"""The Plan: settings that have been checked, and that no longer depend on where they came from."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from flagprof.config import profilers
from flagprof.config.profilers import Profiler
from flagprof.config.schema import KEYS, ProfileConfig
from flagprof.config.selection import NO_WINDOW, Ranks, Window
from flagprof.config.tools import Tool, resolve_tool
from flagprof.errors import FlagprofError
from flagprof.masking import mask_command

_DEFAULT_WINDOW = Window(ProfileConfig.profile_step_start, ProfileConfig.profile_step_end)
_LONGEST_TIMEOUT_S = 1_000_000_000


@dataclass(frozen=True)
class Plan:
    window: Window
    ranks: Ranks
    profiler: str
    directory: str
    """The absolute path of the run directory."""
    shapes: bool = False
    callstack: bool = False
    memory_history: bool = False
    watch: bool = False
    slow_step: float | None = None
    tool: Tool | None = None
    """Set for a profiler that is a program of its own."""
    modules: bool = False
    stall_timeout_s: float | None = None
    """None leaves it to each watched rank, which goes by the length of its steps."""

    @property
    def repeats(self) -> bool:
        """Whether the profiler may be started more than once."""
        return self.window.every is not None or self.watch

    def masked(self) -> Plan:
        """Fit to be stored or shown."""
        if self.tool is None:
            return self
        tool = dataclasses.replace(self.tool, arguments=mask_command(self.tool.arguments))
        return dataclasses.replace(self, tool=tool)

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"ranks": str(self.ranks)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Plan:
        values = dict(data)
        values["window"] = Window(**data["window"])
        values["ranks"] = Ranks.parse(data["ranks"])
        if data["tool"]:
            values["tool"] = Tool(**data["tool"])
        return cls(**values)


def resolve(
    settings: Mapping[str, Any], exp_dir: str | None = None, env: Mapping[str, str] = os.environ
) -> Plan | None:
    """Check the settings against each other. None means that profiling is off."""
    given = {key: value for key, value in settings.items() if value is not None}
    field_names = {item.name for item in dataclasses.fields(ProfileConfig)}
    config = ProfileConfig(**{key: value for key, value in given.items() if key in field_names})

    switches = [profiler.switch for profiler in profilers.built_in().values() if profiler.switch]
    is_switched_on = config.profile or any(given.get(switch) for switch in switches)
    watch = config.profile_watch or config.profile_slow_step is not None or config.profile_stall_timeout is not None
    if not is_switched_on and (not watch or "profile" in given):  # An explicit `profile: false` ends watching too.
        return None
    if config.profile_slow_step is not None and config.profile_slow_step <= 1:
        raise FlagprofError(f"profile_slow_step is {config.profile_slow_step:g}. Set it to more than 1, as in 1.5.")
    if config.profile_stall_timeout is not None and not 0 < config.profile_stall_timeout <= _LONGEST_TIMEOUT_S:
        raise FlagprofError(
            f"profile_stall_timeout is {config.profile_stall_timeout:g}. "
            f"Set it to a number of seconds above 0 and up to {_LONGEST_TIMEOUT_S:,}, or leave it out."
        )

    window = Window(config.profile_step_start, config.profile_step_end, config.profile_every or None)
    if not is_switched_on and window == _DEFAULT_WINDOW:
        window = NO_WINDOW
    profiler = _choose_profiler(given, env)
    ranks = config.profile_ranks
    if profiler.ranks_variable and env.get(profiler.ranks_variable):
        ranks = env[profiler.ranks_variable]
    directory = config.profile_dir or os.path.join(exp_dir or ".", "profile")
    return Plan(
        window=window,
        ranks=Ranks.parse(ranks),
        profiler=profiler.name,
        directory=os.path.abspath(os.path.expanduser(directory)),
        shapes=config.pytorch_profiler_collect_shapes,
        callstack=config.pytorch_profiler_collect_callstack,
        memory_history=config.record_memory_history,
        watch=watch,
        slow_step=config.profile_slow_step,
        tool=resolve_tool(profiler, vars(config) | given, env),
        modules=config.profile_modules,
        stall_timeout_s=config.profile_stall_timeout,
    )


def _choose_profiler(given: Mapping[str, Any], env: Mapping[str, str]) -> Profiler:
    built_in = profilers.built_in().values()
    chosen: Profiler | None = None
    chosen_by: dict[str, str] = {}
    for profiler in built_in:
        for key in profiler.selectors:
            if given.get(key):
                chosen = profiler
                chosen_by[profiler.name] = key
    if given.get("profiler"):
        chosen = profilers.find(given["profiler"])
        chosen_by[chosen.name] = "profiler"
    for profiler in built_in:
        if profiler.outer and profiler.outer_variable in env:
            chosen = profiler.outer
            chosen_by[profiler.name] = f"the {profiler.name} that this job runs under"

    if len(chosen_by) > 1:
        asked = " and ".join(f"{name} (by {cause})" for name, cause in chosen_by.items())
        raise FlagprofError(f"Two profilers cannot trace one rank, but both {asked} are chosen. Keep one.")
    if chosen:
        return chosen
    default = next(iter(built_in))
    for key, name in _owners_of_keys(given).items():
        if given.get(key) and name != default.name:
            raise FlagprofError(
                f"{key} is set, but no profiler is chosen. Set profiler to {name}, or to {default.name}."
            )
    return default


def _owners_of_keys(given: Mapping[str, Any]) -> dict[str, str]:
    """For each setting that belongs to one profiler, that profiler's name."""
    owners = {key: profiler.name for profiler in profilers.built_in().values() for key in profiler.keys}
    if not given.keys() <= set(KEYS):
        owners |= {key: name for name in profilers.plugin_names() for key in profilers.program_keys(name)}
    return owners
