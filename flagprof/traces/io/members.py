"""The paths of an archive's members, which readers can use like those of any other file.

A member goes by a name such as `job.zip!/rank0/trace.json`, and that name exists only in memory. The operating system
is given a temporary file with a number for a name. So nothing is ever written where an archive says.
"""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Generator
from dataclasses import dataclass, field
from pathlib import Path, PosixPath
from typing import Any

MARK = "!"
"""An archive's name and this are the name of the folder that holds its members."""


@dataclass
class _Entry:
    stored: str
    """The temporary file with its content. For a folder, the one that holds all such files."""
    archive: Path
    """The outermost archive, which is a real file."""
    names: set[str] = field(default_factory=set)


_ENTRIES: dict[str, _Entry] = {}
"""By absolute name. Forked workers inherit it."""


class Member(PosixPath):
    """A file or a folder in an archive. Paths that are made from it, such as a neighbour's, are members too."""

    def __fspath__(self) -> str:
        entry = _entry(self)
        return entry.stored if entry else str(self)

    def iterdir(self) -> Generator[Member, None, None]:
        entry = _entry(self)
        for name in sorted(entry.names) if entry else os.listdir(self):
            yield self / name

    def glob(self, pattern: str, **_options: Any) -> Generator[Member, None, None]:
        """Only among the names in this folder."""
        if self.is_dir():
            yield from (path for path in self.iterdir() if fnmatch.fnmatchcase(path.name, pattern))


def new_top(archive: Path, storage: Path) -> Member:
    """The folder of an archive's members, with none in it yet."""
    top = Member(f"{archive}{MARK}")
    key = _key(top)
    for stale in [name for name in _ENTRIES if name.startswith(f"{key}/")]:
        del _ENTRIES[stale]
    _ENTRIES[key] = _Entry(str(storage), outermost(archive).absolute())
    return top


def add(top: Member, parts: list[str], stored: Path) -> bool:
    """Make `stored` the content of a member. False where its name, or that of a folder above it, is another file's."""
    key = _key(top)
    folder = root = _ENTRIES[key]
    for part in parts[:-1]:
        folder.names.add(part)
        key = f"{key}/{part}"
        folder = _ENTRIES.setdefault(key, _Entry(root.stored, root.archive))
        if folder.stored != root.stored:
            return False
    if parts[-1] in folder.names:
        return False
    folder.names.add(parts[-1])
    _ENTRIES[f"{key}/{parts[-1]}"] = _Entry(str(stored), root.archive)
    return True


def outermost(path: Path) -> Path:
    """The real file that holds a member. Any other path stands for itself."""
    entry = _entry(path)
    return entry.archive if entry else path


def _entry(path: Path) -> _Entry | None:
    return _ENTRIES.get(_key(path)) if isinstance(path, Member) else None


def _key(path: Path) -> str:
    return os.path.abspath(str(path))
