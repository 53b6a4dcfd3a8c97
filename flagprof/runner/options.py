"""The keys of `experiment.runner`."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Mapping
from typing import Any

from flagprof.config.keys import canonical, mistyped
from flagprof.config.schema import KEYS
from flagprof.errors import FlagprofError

_OURS: tuple[str, ...] = ("backend", "type", "nnodes", "nproc_per_node", "master_addr", "master_port", "hostfile")
_OURS += ("node_rank", "ssh_port", "no_shared_fs")
_TORCHRUN = (
    *("rdzv_backend", "rdzv_endpoint", "rdzv_id", "rdzv_conf", "standalone", "local_addr", "max_restarts", "module"),
    *("monitor_interval", "start_method", "role", "log_dir", "redirects", "tee", "local_ranks_filter", "logs_specs"),
    *("event_log_handler", "numa_binding", "signals_to_handle", "shutdown_timeout", "virtual_local_rank"),
    *("duplicate_stdout_filters", "duplicate_stderr_filters", "log_line_prefix_template"),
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


def check(runner: Mapping[str, Any], obstacles: list[str]) -> tuple[dict[str, Any], list[str]]:
    """The options that are set, under their canonical names, and a warning for each that has no effect here."""
    options, warnings = {}, []
    for name, value in runner.items():
        key, place = canonical(name), f"experiment.runner.{name}"
        if value is None or value is False or key in KEYS or any(each.startswith(f"{place} ") for each in obstacles):
            continue
        if key in _WITHOUT_WRAPPER:
            raise FlagprofError(f"{place} makes torchrun ignore PYTHON_EXEC, so nothing would be profiled. Remove it.")
        if key == "per_node_task" or (key == "type" and value != "ssh"):
            obstacles.append(f"{place} is {value}, which only FlagScale's own launcher supports. Remove it.")
        elif key in _OURS or key in _TORCHRUN:
            options[key] = value
        elif key in _FLAGSCALE_ONLY or key.startswith("perf_"):
            warnings.append(f"{place} belongs to FlagScale's own launcher, and has no effect under `flagprof run`.")
        elif close := difflib.get_close_matches(key, _OURS + _TORCHRUN, 1, 0.8):
            raise mistyped(place, close[0])
        else:
            raise FlagprofError(f"{place} is not an option of flagprof's or of torchrun's. Remove it.")
    if options.get("backend", "torchrun") != "torchrun":
        raise FlagprofError(f"experiment.runner.backend is {options['backend']}. Set it to torchrun, the only one.")
    return options, warnings


def for_torchrun(options: Mapping[str, Any]) -> Iterator[str]:
    for key, value in options.items():
        flag = "--" + key.replace("_", "-")
        yield flag if value is True else f"{flag}={value}"


def passed_through(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key in _TORCHRUN and key not in _AS_VARIABLES}


def variables(options: Mapping[str, Any]) -> dict[str, str]:
    return {name: str(options[key]) for key, name in _AS_VARIABLES.items() if key in options}
