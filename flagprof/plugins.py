"""Profilers, formats and trainers that other packages offer through entry points.

The built-in ones are listed in code, which also serves a checkout that is not installed.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

from flagprof.errors import FlagprofError, say

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

Declaration = TypeVar("Declaration")

PROFILERS = "flagprof.profilers"
FORMATS = "flagprof.formats"
TRAINERS = "flagprof.trainers"

FIX = "Upgrade or uninstall the package that offers it."
_FAILURES = (Exception, SystemExit)
"""Another package's code may raise anything, and may call `sys.exit` where it finds no hardware."""


def names(group: str) -> list[str]:
    return sorted(_entry_points(group))


def load(group: str, name: str, kind: type[Declaration]) -> Declaration:
    """The declaration behind one of `names(group)`, which must be a `kind`."""
    entry_point = _entry_points(group)[name]
    plugin = f"The plugin {name} ({entry_point.value})"
    try:
        declaration = entry_point.load()
    except _FAILURES as error:
        raise FlagprofError(f"{plugin} cannot be loaded: {error!r}. {FIX}") from None
    if not isinstance(declaration, kind):
        raise FlagprofError(f"{plugin} is no {kind.__name__}. {FIX}")
    return declaration


def load_class(reference: str, base: type) -> Any:
    """The subclass of `base` that a declaration names as `module:Class`."""
    module, _, name = reference.partition(":")
    try:
        found = getattr(import_module(module), name)
    except _FAILURES as error:
        raise FlagprofError(f"{reference} cannot be loaded: {error!r}. {FIX}") from None
    if not isinstance(found, type) or not issubclass(found, base):
        raise FlagprofError(f"{reference} is no {base.__name__}. {FIX}")
    return found


@contextlib.contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Turn whatever a declared function raises before launch into a message that names `culprit`."""
    try:
        yield
    except FlagprofError:
        raise
    except _FAILURES as error:
        raise FlagprofError(f"{culprit} failed: {error!r}. {FIX}") from error


def load_all(group: str, kind: type[Declaration]) -> list[Declaration]:
    """Every declaration of a group. A broken one is passed over with a warning, since it may not be needed."""
    declarations = []
    for name in names(group):
        try:
            declarations.append(load(group, name, kind))
        except FlagprofError as error:
            say(f"WARNING: {error}")
    return declarations


@functools.cache
def _entry_points(group: str) -> dict[str, EntryPoint]:
    if not _is_mentioned(group):
        return {}
    try:
        from importlib.metadata import entry_points

        return {entry_point.name: entry_point for entry_point in entry_points(group=group)}
    except Exception as error:  # One package's damaged entry_points.txt fails the whole listing.
        say(f"WARNING: no plugin is used, since a package's entry points cannot be read ({error!r}). Reinstall it.")
        return {}


def _is_mentioned(group: str) -> bool:
    """Whether any installed package names the group, which is rare.

    `importlib.metadata` takes 25 ms, and imports a dozen modules that would hide a trainer's own of the same names.
    """
    for folder in sys.path:
        with contextlib.suppress(OSError):
            for name in os.listdir(folder or "."):
                if name.endswith((".dist-info", ".egg-info")) and _mentions(os.path.join(folder, name), group):
                    return True
    return False


def _mentions(metadata_folder: str, group: str) -> bool:
    try:
        with open(os.path.join(metadata_folder, "entry_points.txt"), "rb") as file:
            return group.encode() in file.read()
    except OSError:
        return False
