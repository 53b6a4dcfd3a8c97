"""What an experiment sets for one host: its variables, its own flags and its number of ranks."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from flagprof.config import handover
from flagprof.config.keys import read_integer
from flagprof.errors import FlagprofError
from flagprof.runner.arguments import section
from flagprof.runner.hosts import Host

_BY_TYPE = "device_type_specific"
_BY_NAME = "node_specific"
OVERRIDE_MAPS = (_BY_TYPE, _BY_NAME)
"""FlagScale's two maps of values for some nodes only. They may stand at the top, and in `experiment.envs`."""


def overrides_for(host: Host, config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """What the two maps in `config` hold for a host. The one by name wins. `prefix` is where they stand, for errors."""
    found: dict[str, Any] = {}
    for name, key in ((_BY_TYPE, host.type), (_BY_NAME, host.name)):
        entries = section(config.get(name), f"{prefix}{name}")
        found |= section(entries.get(key or ""), f"{prefix}{name}.{key}")
    return found


def environment_for(host: Host, envs: Mapping[str, Any]) -> dict[str, str]:
    """The variables that `experiment.envs` sets on a host."""
    values = {**envs, **overrides_for(host, envs, "experiment.envs.")}
    env = {}
    for name, value in values.items():
        if name not in OVERRIDE_MAPS and value is not None:
            env[name] = _variable_text(name, value)
    if os.path.basename(env.get("PYTHON_EXEC", "")).startswith("python"):
        env.setdefault(handover.PYTHON, env["PYTHON_EXEC"])
    return env


def _variable_text(name: str, value: object) -> str:
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    if isinstance(value, Mapping) or not name or "=" in name or "\0" in name + text:
        raise FlagprofError(f"experiment.envs.{name} is no environment variable. Write it as NAME: value.")
    return text


def count_ranks(host: Host, runner: Mapping[str, Any], env: Mapping[str, str]) -> int:
    """The smallest of the host's slots, `nproc_per_node` and the number of visible devices."""
    limits = []
    if host.slots:
        limits.append(host.slots)
    if "nproc_per_node" in runner:
        limits.append(read_integer(runner["nproc_per_node"], "experiment.runner.nproc_per_node"))
    if devices := _visible_devices(env):
        limits.append(len(devices.split(",")))
    count = min(limits, default=1)
    if count < 1:
        raise FlagprofError(f"experiment.runner.nproc_per_node is {count}. Set it to 1 or more.")
    return count


def _visible_devices(env: Mapping[str, str]) -> str:
    for name, value in env.items():
        if name.endswith("_VISIBLE_DEVICES"):
            return value.strip()
    return ""
