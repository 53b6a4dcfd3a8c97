"""The one walk over a folder of recordings."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from flagprof.traces.io.members import Member


@dataclass
class Folder:
    path: Path
    names: list[str]
    """The names of its files, sorted."""
    _subfolders: list[str]

    @property
    def files(self) -> list[Path]:
        return [self.path / name for name in self.names]

    def skip_subfolders(self) -> None:
        self._subfolders.clear()


def walk(top: Path, on_error: Callable[[OSError], None] | None = None) -> Iterator[Folder]:
    """`top` and each folder under it, in order, without what is hidden. Links are followed, each place once."""
    if isinstance(top, Member):
        yield from _walk_members(top)
        return
    visited = set()
    for path, subfolders, names in os.walk(top, onerror=on_error, followlinks=True):
        status = os.stat(path)
        place = status.st_dev, status.st_ino
        if place in visited:
            subfolders.clear()
            continue
        visited.add(place)
        subfolders[:] = _visible(subfolders)
        yield Folder(Path(path), _visible(names), subfolders)


def _walk_members(top: Path) -> Iterator[Folder]:
    waiting = [top]
    while waiting:
        path = waiting.pop()
        is_folder = {entry.name: entry.is_dir() for entry in path.iterdir()}
        subfolders = _visible([name for name in is_folder if is_folder[name]])
        yield Folder(path, _visible([name for name in is_folder if not is_folder[name]]), subfolders)
        waiting += [path / name for name in reversed(subfolders)]


def files_under(top: Path) -> list[Path]:
    return [file for folder in walk(top) for file in folder.files]


def _visible(names: list[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith("."))
