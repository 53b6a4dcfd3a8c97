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
_FOLDERS = {
    "checkpoint": {"save": "checkpoints", "load": "checkpoints"},
    "logging": {"tensorboard_dir": "tensorboard", "wandb_save_dir": "wandb"},
}


def section(value: object, name: str) -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise FlagprofError(f"{name} is {value!r}. Make it a section of keys and values.")
    return {str(key): item for key, item in value.items()}


def merged(train: Mapping[str, Any], exp_dir: str | None, all_folders: bool) -> dict[str, Any]:
    """The three sections as one, where the later wins. With an `exp_dir`, Megatron's folders default into it.

    Without `all_folders`, only those do whose section is there. FlagScale's trainers count on having all.
    """
    sections = [section(train.get(name), f"train.{name}") for name in _SECTIONS]
    for name, folders in _FOLDERS.items():
        if exp_dir and (all_folders or name in sections[0]):
            elsewhere = leaves({key: value for key, value in sections[0].items() if key != name})
            given = sections[0][name] = section(sections[0].get(name), f"train.system.{name}")
            for key, folder in folders.items():
                value = given.pop(key.replace("_", "-"), None) or given.get(key) or elsewhere.get(key)
                given[key] = os.path.abspath(str(value or os.path.join(exp_dir, folder)))
    return leaves({canonical(key): value for each in sections for key, value in each.items()})


def leaves(options: Mapping[str, Any]) -> dict[str, Any]:
    """The names of nested sections vanish."""
    found: dict[str, Any] = {}
    for name, value in options.items():
        found |= leaves(value) if isinstance(value, Mapping) else {canonical(name): value}
    return found


def unused(train: Mapping[str, Any]) -> list[str]:
    return [f"train.{name}" for name in train if name not in _SECTIONS and canonical(name) not in KEYS]


def flatten(options: Mapping[str, Any]) -> Iterator[str]:
    """Our own settings are left out: they travel in the plan."""
    for key, value in options.items():
        if not (key in KEYS or key in _LAUNCHER_KEYS or value is None or value is False):
            yield "--" + key.replace("_", "-")
            if value is not True:
                yield from map(str, value if isinstance(value, list) else [value])
