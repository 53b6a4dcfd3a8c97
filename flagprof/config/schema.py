"""The settings, under Megatron's and FlagScale's names."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from flagprof.config import profilers


@dataclass
class ProfileConfig:
    """Every setting, as a Hydra structured config."""

    profile: bool = False
    """The master switch."""
    profile_step_start: int = 10
    """The first captured step. Steps count finished optimizer steps from 0, absolute after a resume."""
    profile_step_end: int = 12
    """The first step that is no longer captured."""
    profile_ranks: Any = field(default_factory=list)
    """Global ranks: a list, one number, "0-7,56", last, one_per_node or one_per_stage. Empty means all."""
    profile_dir: str | None = None
    """The run directory. Unset means <exp_dir>/profile, else ./profile."""
    profile_every: int | None = None
    """Repeat the window every this many steps."""
    profile_watch: bool = False
    """Record every step of the job."""
    profile_slow_step: float | None = None
    """Capture when a step takes this many times the running median."""
    profile_modules: bool = False
    """Put a range around each module's forward and backward."""

    profiler: str | None = None
    """The backend. Unset means torch, unless one of the keys below chooses."""
    use_pytorch_profiler: bool = False
    use_hipprof_profiler: bool = False
    use_nsys_profiler: bool = False
    """Chooses nsys and, as in Megatron, implies `profile`."""

    pytorch_profiler_collect_shapes: bool = False
    pytorch_profiler_collect_callstack: bool = False
    record_memory_history: bool = False

    profile_control_timeout: float = 30
    """Seconds that one call to start or stop an external profiler may take."""
    profile_finish_timeout: float = 1800
    """Seconds that an external profiler may take to write its report after the trainer has ended."""
    hipprof_bin_path: str | None = None
    hipprof_args: Any = None
    hipprof_session_id: str | None = None
    hipprof_output_dir: str | None = None
    hipprof_trace: Any = None
    nsys_bin_path: str | None = None
    nsys_args: Any = None
    rocprofv3_bin_path: str | None = None
    rocprofv3_args: Any = None
    rocprof_sys_bin_path: str | None = None
    rocprof_sys_args: Any = None
    rocprof_compute_bin_path: str | None = None
    rocprof_compute_args: Any = None

    profile_stall_timeout: float | None = None
    """A watched rank has stalled after this many seconds with no step. Unset means 20 steps, and at least 30 s."""


class _Keys(Mapping[str, Any]):
    """Each setting's name and type. A plugin's `<name>_bin_path` and `<name>_args` are found, but not listed."""

    def __init__(self) -> None:
        self._asks_plugins = True

    @functools.cached_property
    def _built_in(self) -> dict[str, Any]:
        keys = {item.name: item.type for item in fields(ProfileConfig)}
        for profiler in profilers.built_in().values():
            keys |= profiler.keys
        return keys

    def __getitem__(self, key: str) -> Any:
        if key in self._built_in:
            return self._built_in[key]
        if self._asks_plugins and key.endswith(("_bin_path", "_args")):
            for name in profilers.plugin_names():
                if key in profilers.program_keys(name):
                    return profilers.program_keys(name)[key]
        raise KeyError(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._built_in)

    def __len__(self) -> int:
        return len(self._built_in)

    @contextlib.contextmanager
    def without_plugins(self) -> Iterator[None]:
        """Read no entry points for a trainer's key that looks like a plugin's, such as `use_checkpoint_args`."""
        self._asks_plugins = False
        try:
            yield
        finally:
            self._asks_plugins = True


KEYS = _Keys()
