"""The Plan: settings that have been checked, and that no longer depend on where they came from."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from flagprof.config.schema import ProfileConfig
from flagprof.config.selection import NO_WINDOW, Ranks, Window
from flagprof.config.tools import BINARIES, Tool, resolve_tool
from flagprof.errors import FlagprofError
from flagprof.masking import mask_command

PROFILERS = ("torch", "cupti", *BINARIES)
OUTER_NSYS = "outer-nsys"
"""Not a choice: it is what `profile` means in a job that already runs under nsys."""

_SELECTORS = {
    "use_pytorch_profiler": "torch",
    "use_hipprof_profiler": "hipprof",
    "use_nsys_profiler": "nsys",
    "nsys_bin_path": "nsys",
}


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

    @property
    def repeats(self) -> bool:
        """Whether the profiler may be started more than once."""
        return self.window.every is not None or self.watch

    def masked(self) -> Plan:
        """Fit to be stored or shown."""
        if self.tool is None:
            return self
        return dataclasses.replace(
            self, tool=dataclasses.replace(self.tool, arguments=mask_command(self.tool.arguments))
        )

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"ranks": str(self.ranks)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Plan:
        parts = {"window": Window(**data["window"]), "ranks": Ranks.parse(data["ranks"])}
        return cls(**{**data, **parts, "tool": data["tool"] and Tool(**data["tool"])})


def resolve(
    settings: Mapping[str, Any], exp_dir: str | None = None, env: Mapping[str, str] = os.environ
) -> Plan | None:
    """Check the settings against each other. None means that profiling is off."""
    config = ProfileConfig(**{key: value for key, value in settings.items() if value is not None})
    planned = config.profile or config.use_nsys_profiler
    watch = config.profile_watch or config.profile_slow_step is not None
    if not planned and not (watch and settings.get("profile") is None):
        return None
    if config.profile_slow_step is not None and config.profile_slow_step <= 1:
        raise FlagprofError(f"profile_slow_step is {config.profile_slow_step:g}. Set it to more than 1, as in 1.5.")
    window = Window(config.profile_step_start, config.profile_step_end, config.profile_every or None)
    planned |= window != Window(ProfileConfig.profile_step_start, ProfileConfig.profile_step_end)
    profiler = _choose_profiler(config, under_nsys="NSYS_PROFILING_SESSION_ID" in env)
    ranks = (profiler == "hipprof" and env.get("HIPPROF_PROFILE_RANKS")) or config.profile_ranks
    directory = config.profile_dir or os.path.join(exp_dir or ".", "profile")
    return Plan(
        window=window if planned else NO_WINDOW,
        ranks=Ranks.parse(ranks),
        profiler=profiler,
        directory=os.path.abspath(os.path.expanduser(directory)),
        shapes=config.pytorch_profiler_collect_shapes,
        callstack=config.pytorch_profiler_collect_callstack,
        memory_history=config.record_memory_history,
        watch=watch,
        slow_step=config.profile_slow_step,
        tool=resolve_tool(profiler, config, env) if profiler in BINARIES else None,
    )


def _choose_profiler(config: ProfileConfig, under_nsys: bool) -> str:
    chosen = {name: key for key, name in _SELECTORS.items() if getattr(config, key)}
    if config.profiler:
        name = config.profiler.strip().lower().replace("_", "-")
        if name not in PROFILERS:
            raise FlagprofError(f"flagprof has no profiler {name!r}. Set profiler to one of: {', '.join(PROFILERS)}.")
        chosen[name] = "profiler"
    if under_nsys:
        chosen["nsys"] = "the nsys that this job runs under"
    if len(chosen) > 1:
        asked = " and ".join(f"{name} (by {key})" for name, key in chosen.items())
        raise FlagprofError(f"Two profilers cannot trace one rank, but both {asked} are chosen. Keep one.")
    for name in () if chosen else BINARIES:
        for key, value in vars(config).items():
            if value and key.startswith(name.replace("-", "_") + "_"):
                raise FlagprofError(f"{key} is set, but no profiler is chosen. Set profiler to {name}, or to torch.")
    return OUTER_NSYS if under_nsys else next(iter(chosen), "torch")
