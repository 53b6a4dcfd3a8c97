"""The keys of `experiment.runner`."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from flagprof.config.keys import canonical, mistyped
from flagprof.config.schema import KEYS
from flagprof.errors import FlagprofError

_OURS = (
    "backend",
    "type",
    "nnodes",
    "nproc_per_node",
    "master_addr",
    "master_port",
    "hostfile",
    "node_rank",
    "ssh_port",
    "no_shared_fs",
)
_TORCHRUN = (
    "rdzv_backend",
    "rdzv_endpoint",
    "rdzv_id",
    "rdzv_conf",
    "standalone",
    "local_addr",
    "max_restarts",
    "module",
    "monitor_interval",
    "start_method",
    "role",
    "log_dir",
    "redirects",
    "tee",
    "local_ranks_filter",
    "logs_specs",
    "event_log_handler",
    "numa_binding",
    "signals_to_handle",
    "shutdown_timeout",
    "virtual_local_rank",
    "duplicate_stdout_filters",
    "duplicate_stderr_filters",
    "log_line_prefix_template",
)
_AS_VARIABLES = {"log_line_prefix_template": "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE"}
"""torchrun has a flag for these only from torch 2.14, and has long read the variable."""
_WITHOUT_WRAPPER = ("no_python", "run_path")
_FLAGSCALE_ONLY = (
    "enable_monitoring",
    "enable_gpu_health_check",
    "enable_perf_monitor",
    "heartbeat",
    "deploy",
    "nsys_rep_file_path",
)
_SIMILARITY_OF_A_TYPO = 0.8


@dataclass
class CheckedOptions:
    options: dict[str, Any] = field(default_factory=dict)
    """The options that are set, under their canonical names."""
    warnings: list[str] = field(default_factory=list)
    """One for each option that has no effect here."""
    obstacles: list[str] = field(default_factory=list)
    """One for each option that stops a real run, but not a dry one."""


def check(runner: Mapping[str, Any], unresolved: Collection[str]) -> CheckedOptions:
    """`unresolved` has the dotted keys whose values could not be interpolated. Those options are passed over."""
    checked = CheckedOptions()
    for name, value in runner.items():
        key = canonical(name)
        place = f"experiment.runner.{name}"
        if value is None or value is False or key in KEYS or place in unresolved:
            continue
        if key in _WITHOUT_WRAPPER:
            raise FlagprofError(f"{place} makes torchrun ignore PYTHON_EXEC, so nothing would be profiled. Remove it.")
        if key == "per_node_task" or (key == "type" and value != "ssh"):
            checked.obstacles.append(f"{place} is {value}, which only FlagScale's own launcher supports. Remove it.")
        elif key in _OURS or key in _TORCHRUN:
            checked.options[key] = value
        elif key in _FLAGSCALE_ONLY or key.startswith("perf_"):
            checked.warnings.append(
                f"{place} belongs to FlagScale's own launcher, and has no effect under `flagprof run`."
            )
        else:
            raise _unknown_option(key, place)
    backend = checked.options.get("backend", "torchrun")
    if backend != "torchrun":
        raise FlagprofError(f"experiment.runner.backend is {backend}. Set it to torchrun, the only one.")
    return checked


def _unknown_option(key: str, place: str) -> FlagprofError:
    if close := difflib.get_close_matches(key, _OURS + _TORCHRUN, n=1, cutoff=_SIMILARITY_OF_A_TYPO):
        return mistyped(place, close[0])
    return FlagprofError(f"{place} is not an option of flagprof's or of torchrun's. Remove it.")


def for_torchrun(options: Mapping[str, Any]) -> Iterator[str]:
    """The options as torchrun's flags."""
    for key, value in options.items():
        flag = "--" + key.replace("_", "-")
        yield flag if value is True else f"{flag}={value}"


def passed_through(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that torchrun gets as flags, just as the user gave them."""
    return {key: value for key, value in options.items() if key in _TORCHRUN and key not in _AS_VARIABLES}


def variables(options: Mapping[str, Any]) -> dict[str, str]:
    """The options that torchrun gets as environment variables."""
    return {name: str(options[key]) for key, name in _AS_VARIABLES.items() if key in options}
