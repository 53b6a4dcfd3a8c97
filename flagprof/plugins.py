"""Profilers, formats and trainers that other packages offer through entry points.

Listing them reads the metadata of every installed package, which takes tens of milliseconds. So the wrapper asks only
where it has to, and the built-in ones are listed in code, which also serves a checkout that is not installed.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, TypeVar

from flagprof.errors import FlagprofError, say

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

Declaration = TypeVar("Declaration")

PROFILERS = "flagprof.profilers"
FORMATS = "flagprof.formats"
TRAINERS = "flagprof.trainers"


def names(group: str) -> list[str]:
    return sorted(_entry_points(group))


def load(group: str, name: str, kind: type[Declaration]) -> Declaration:
    """The declaration behind one of `names(group)`, which must be a `kind`."""
    entry_point = _entry_points(group)[name]
    fix = "Upgrade or uninstall the package that offers it."
    try:
        declaration = entry_point.load()
    except Exception as error:  # It is another package's code, which may raise anything.
        raise FlagprofError(f"The plugin {name} ({entry_point.value}) cannot be loaded: {error!r}. {fix}") from None
    if not isinstance(declaration, kind):
        raise FlagprofError(f"The plugin {name} ({entry_point.value}) is no {kind.__name__}. {fix}")
    return declaration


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
    from importlib.metadata import entry_points

    return {entry_point.name: entry_point for entry_point in entry_points(group=group)}
