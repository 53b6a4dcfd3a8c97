"""Load a YAML file through Hydra. Importing Hydra and composing are what cost the wrapper time."""

from __future__ import annotations

import contextlib
import gc
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from flagprof.config.flags import overridden_key
from flagprof.config.interpolations import MAX_NESTING, nesting
from flagprof.config.keys import canonical, mistyped, near_miss, read_value
from flagprof.config.schema import ProfileConfig
from flagprof.config.tree import BLOCK, Tree
from flagprof.errors import FlagprofError

if TYPE_CHECKING:
    from omegaconf import DictConfig

_NEEDS_QUOTES = re.compile(r"[^\x21-\x7e]|[~,]")
"""Hydra's grammar wants quotes around accents, `~`, spaces and commas, which paths and ranks often have."""
_USES_HYDRAS_GRAMMAR = re.compile(r"^[\[{]|['\"\\]")
"""A list, a dictionary, or a value with its own quotes or escapes."""


def register_config() -> None:
    """Put the settings into Hydra's config store, for `defaults: [{flagprof: default}]` in your own app."""
    from hydra.core.config_store import ConfigStore

    ConfigStore.instance().store(group=BLOCK, name="default", node=ProfileConfig)


def load(path: Path, overrides: Sequence[str] = ()) -> tuple[Tree, dict[str, object]]:
    """The composed configuration, and our settings in it. An override wins wherever the file has the key."""
    if not path.is_file():
        raise FlagprofError(f"{path} is not a file. Give the path of a YAML file.")
    overridden_at = {}
    for_hydra = []
    for override in overrides:
        _check_override(override)
        if key := overridden_key(override):
            overridden_at[key] = _place(override)
            override = "++" + override.lstrip("+")  # Our keys have defaults, so they need not be in the file.
        for_hydra.append(_with_quotes(override))
    tree = Tree(_compose(path, for_hydra))
    settings = tree.settings(overridden=overridden_at)
    for key, place in overridden_at.items():
        settings[key] = read_value(key, tree.get(*place.split(".")), place)
    return tree, settings


def _place(override: str) -> str:
    """The dotted key that an override sets."""
    return override.partition("=")[0].lstrip("+")


def _check_override(override: str) -> None:
    place = _place(override)
    if nesting(override) > MAX_NESTING:
        raise FlagprofError(f"The override of {place} nests ${{...}} over {MAX_NESTING} levels deep. Flatten it.")
    is_deletion = override.startswith("~")
    if is_deletion or overridden_key(override):
        return
    name = place.rpartition(".")[2]
    if meant := near_miss(canonical(name)):
        raise mistyped(place, meant)


def _with_quotes(override: str) -> str:
    name, _, value = override.partition("=")
    if _NEEDS_QUOTES.search(value) and not _USES_HYDRAS_GRAMMAR.search(value):
        return f"{name}='{value}'"
    return override


def _compose(path: Path, overrides: list[str]) -> DictConfig:
    with _garbage_collector_paused():
        from flagprof.config.hydra_source import compose_file

        register_config()
        return compose_file(path, overrides)


@contextlib.contextmanager
def _garbage_collector_paused() -> Iterator[None]:
    """Importing Hydra makes many objects and little garbage. Searching them would slow the start of every rank."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
