"""What has to be said about a trace format for flagprof to read it.

Another package offers a `Format` through an entry point of the group `flagprof.formats`. Every command that reads
traces loads that entry point, so its module should be quick to import.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from flagprof.model.events import Trace


def _only_the_file(path: Path) -> list[Path]:
    return [path]


def _whole_name(file_name: str) -> str:
    return file_name


@dataclass(frozen=True)
class Tool:
    """A profiler that can save one recording in several formats, of which only the best is to be read."""

    name: str
    stem: Callable[[str], str] = _whole_name
    """Gives the part of a file's name, less `.gz`, that the files of one recording share in their folder."""


@dataclass(frozen=True)
class Format:
    """One kind of trace file."""

    name: str
    """Unique among all formats. Digests record it, so it must not change."""
    version: int
    """Raise it when `read` gives another result. Cached summaries and digests are then made again."""
    recognises: Callable[[Path, bytes], bool]
    """Whether a file is in this format, given its path and its first 64 KiB, which are inflated if it is gzip."""
    read: Callable[[Path], Trace]
    """Reads a file that was recognised. It raises FlagprofError, with the cause and the fix, where it cannot."""
    members: Callable[[Path], Sequence[Path]] = _only_the_file
    """Every file that `read` looks at for this one, with the file to give to `read` first."""
    tool: Tool | None = Tool("")
    """By default, files with different names are different recordings. None means that several tools write the format,
    so that only a file's name tells which one did."""
    choice: int = 0
    """Of one recording's files, the one whose format has the lowest choice is read."""
    read_with_program: Callable[[Path, str], Trace] | None = None
    """For a closed format that the profiler has to export: as `read`, given the program that made the recording."""
