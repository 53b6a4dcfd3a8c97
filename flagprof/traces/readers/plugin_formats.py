"""The formats that other packages offer, guarded so that a fault in one costs only that format."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TypeVar

from flagprof import plugins
from flagprof.errors import FlagprofError, say
from flagprof.model.events import BACKWARD, EVENT, SYNC, Clock, Info, Trace
from flagprof.traces.readers.declaration import Format, Tool

Result = TypeVar("Result")


def load_formats(built_in_names: Collection[str]) -> list[Format]:
    """Every format that loads and has a name of its own. Each of the others gets a warning."""
    taken = set(built_in_names)
    formats = []
    for declared in plugins.load_all(plugins.FORMATS, Format):
        if declared.name in taken:
            say(f"WARNING: A plugin's format is passed over, since another is named {declared.name} too. {plugins.FIX}")
            continue
        taken.add(declared.name)
        formats.append(_Guard(declared).guarded())
    return formats


class _Guard:
    """Calls a plugin's functions, which are another package's code and may raise anything."""

    def __init__(self, declared: Format) -> None:
        self._declared = declared
        self._has_warned = False

    def guarded(self) -> Format:
        tool = self._declared.tool
        if tool is not None:
            tool = dataclasses.replace(tool, stem=functools.partial(self._stem, tool))
        return dataclasses.replace(
            self._declared,
            recognises=self._recognises,
            read=self._read,
            members=self._members,
            tool=tool,
            read_with_program=self._read_with_program,
        )

    def _recognises(self, path: Path, head: bytes) -> bool:
        """It is asked about every file, so a failure here must not keep the other formats from being read."""
        try:
            return bool(self._declared.recognises(path, head))
        except Exception as error:
            self._warn_once(path, error)
            return False

    def _stem(self, tool: Tool, file_name: str) -> str:
        try:
            return tool.stem(file_name)
        except Exception as error:
            self._warn_once(Path(file_name), error)
            return file_name

    def _members(self, path: Path) -> Sequence[Path]:
        return self._call(path, lambda: list(self._declared.members(path)) or [path])

    def _read(self, path: Path) -> Trace:
        return self._call(path, lambda: _require_trace(self._declared.read(path)))

    def _read_with_program(self, path: Path, program: str) -> Trace:
        read_with_program = self._declared.read_with_program
        if read_with_program is None:
            return self._read(path)
        return self._call(path, lambda: _require_trace(read_with_program(path, program)))

    def _call(self, path: Path, function: Callable[[], Result]) -> Result:
        try:
            return function()
        except (FlagprofError, OSError, MemoryError):  # Each of these has its own message.
            raise
        except Exception as error:
            raise FlagprofError(self._failure(path, error)) from error

    def _warn_once(self, path: Path, error: Exception) -> None:
        if not self._has_warned:
            self._has_warned = True
            say(f"WARNING: {self._failure(path, error)}")

    def _failure(self, path: Path, error: Exception) -> str:
        return f"The plugin's format {self._declared.name} failed on {path}: {error!r}. {plugins.FIX}"


def _require_trace(result: object) -> Trace:
    """A mistake that shows here would otherwise fail far away, where nothing names the plugin."""
    if not isinstance(result, Trace):
        raise TypeError(f"its reader returned a {type(result).__name__}, and no Trace")
    if not isinstance(result.info, Info):
        raise TypeError("its Trace's info is no Info")
    if not isinstance(result.strings, list) or not all(isinstance(text, str) for text in result.strings):
        raise TypeError("its Trace's strings are no list of str; give list(strings)")
    for name, table in result.tables.items():
        if getattr(table, "dtype", None) != EVENT:
            raise TypeError(f"its Trace's {name} were not made with events()")
    for name, dtype in (("syncs", SYNC), ("backwards", BACKWARD)):
        if getattr(getattr(result, name), "dtype", None) != dtype:
            raise TypeError(f"its Trace's {name} have the wrong columns; leave them out")
    if not result.has_all_names():
        raise ValueError("its Trace's events have names that its strings lack; take list(strings) last")
    result.info.clock = Clock(result.info.clock)
    return result
