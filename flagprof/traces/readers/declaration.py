"""What has to be said about a trace format for flagprof to read it.

Another package offers a `Format` through an entry point of the group `flagprof.formats`. Every command that reads
traces loads that entry point, so its module should be quick to import. `LazyReader` helps with that.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from flagprof.model.events import Trace


def _only_the_file(path: Path) -> list[Path]:
    return [path]


def _whole_name(file_name: str) -> str:
    return file_name


@dataclass(frozen=True)
class Tool:
    """How a profiler names its files. It may save one recording in several formats, of which the best is read."""

    name: str
    stem: Callable[[str], str] = _whole_name
    """Gives the part of a file's name, less `.gz` or the like, that one recording's files share in their folder."""
    trace_names: re.Pattern[str] | None = None
    """Found in the names of its traces. In a folder, such a file is reported even if no format recognises it."""


@dataclass(frozen=True)
class Format:
    """One kind of trace file."""

    name: str
    """Unique among all formats. Digests record it, so it must not change."""
    version: int
    """Raise it when `read` gives another result. Cached summaries and digests are then made again."""
    recognises: Callable[[Path, bytes], bool]
    """Whether a file is in this format, given its path and its first 64 KiB, which are inflated if need be."""
    read: Callable[[Path], Trace]
    """Reads a file that was recognised. It raises FlagprofError, with the cause and the fix, where it cannot."""
    members: Callable[[Path], Sequence[Path]] = _only_the_file
    """Every file that `read` looks at for this one, with the file to give to `read` first."""
    tool: Tool | None = Tool("")
    """By default, files with different names are different recordings. None means that several tools write the format,
    so that only a file's name tells which one did."""
    choice: int = 0
    """Of one recording's files, the one whose format has the lowest choice is read. A tie goes to the first by name."""
    read_with_program: Callable[[Path, str], Trace] | None = None
    """For a closed format that the profiler has to export: as `read`, given the program that made the recording."""


@dataclass(frozen=True)
class LazyReader:
    """Stands for the functions of a module, which is imported only when one of them is called."""

    module: str

    def recognises(self, path: Path, head: bytes) -> bool:
        is_recognised: bool = import_module(self.module).recognises(path, head)
        return is_recognised

    def read(self, path: Path) -> Trace:
        trace: Trace = import_module(self.module).read(path)
        return trace

    def read_with_program(self, path: Path, program: str) -> Trace:
        trace: Trace = import_module(self.module).read(path, program)
        return trace

    def members(self, path: Path) -> Sequence[Path]:
        files: Sequence[Path] = import_module(self.module).members(path)
        return files
