"""Flatten the `train` section into the trainer's flags, as FlagScale does."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any

from flagprof.config.keys import canonical
from flagprof.config.schema import KEYS
from flagprof.errors import FlagprofError

_SECTIONS = ("system", "model", "data")
_LAUNCHER_KEYS = ("log_dir", "details_dir", "scripts_dir", "pids_dir")
"""FlagScale's launcher reads these itself, so they are no flags."""
_FOLDERS = {
    "checkpoint": {"save": "checkpoints", "load": "checkpoints"},
    "logging": {"tensorboard_dir": "tensorboard", "wandb_save_dir": "wandb"},
}
"""For each section of `train.system`, its keys that name a folder, and their defaults under `exp_dir`."""


def section(value: object, name: str) -> dict[str, Any]:
    """A part of the configuration that has to be keys and values, or absent. `name` is its place, for the error."""
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise FlagprofError(f"{name} is {value!r}. Make it a section of keys and values.")
    return {str(key): item for key, item in value.items()}


def merged(train: Mapping[str, Any], exp_dir: str | None, all_folders: bool) -> dict[str, Any]:
    """The three sections as one, where the later wins. With an `exp_dir`, Megatron's folders default into it.

    Without `all_folders`, only those do whose section is there. FlagScale's trainers count on having all.
    """
    system, model, data = (section(train.get(name), f"train.{name}") for name in _SECTIONS)
    if exp_dir:
        for name in _FOLDERS:
            if all_folders or name in system:
                system[name] = _with_folders(system, name, exp_dir)
    options = {}
    for part in (system, model, data):
        for key, value in part.items():
            options[canonical(key)] = value
    return leaves(options)


def _with_folders(system: Mapping[str, Any], name: str, exp_dir: str) -> dict[str, Any]:
    """A section of `train.system` with an absolute path for each of its folders, wherever in `system` it was given."""
    elsewhere = leaves({key: value for key, value in system.items() if key != name})
    options = section(system.get(name), f"train.system.{name}")
    for key, default in _FOLDERS[name].items():
        spelled_with_dashes = options.pop(key.replace("_", "-"), None)
        given = spelled_with_dashes or options.get(key) or elsewhere.get(key)
        folder = str(given) if given else os.path.join(exp_dir, default)
        options[key] = os.path.abspath(folder)
    return options


def leaves(options: Mapping[str, Any]) -> dict[str, Any]:
    """The values at any depth, each under its own canonical key. The names of nested sections vanish."""
    found: dict[str, Any] = {}
    for name, value in options.items():
        if isinstance(value, Mapping):
            found |= leaves(value)
        else:
            found[canonical(name)] = value
    return found


def unused(train: Mapping[str, Any]) -> list[str]:
    """The places in `train` that become neither a flag nor one of our settings."""
    return [f"train.{name}" for name in train if name not in _SECTIONS and canonical(name) not in KEYS]


def flatten(options: Mapping[str, Any]) -> Iterator[str]:
    """The options as words of a command line. Our own settings are left out: they travel in the plan."""
    for key, value in options.items():
        if key in KEYS or key in _LAUNCHER_KEYS or value is None or value is False:
            continue
        yield "--" + key.replace("_", "-")
        if isinstance(value, list):
            yield from map(str, value)
        elif value is not True:
            yield str(value)
