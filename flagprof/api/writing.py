"""Write a question's output file."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flagprof.errors import FlagprofError
from flagprof.store.publishing import publishing


@dataclass(frozen=True)
class WrittenFile:
    path: Path
    size_bytes: int

    @classmethod
    def at(cls, path: Path) -> WrittenFile:
        return cls(path, path.stat().st_size)

    def document(self) -> dict[str, Any]:
        return {"path": str(self.path), "bytes": self.size_bytes}


@contextlib.contextmanager
def new_file(path: Path, force: bool) -> Iterator[Path]:
    """Refuse a name that is taken. Yield a name beside `path`, which takes its place only once the file is whole."""
    if os.path.isdir(path):
        raise FlagprofError(f"{path} exists, and is a folder. Name a file to write.")
    if os.path.lexists(path) and not (force and path.is_file()):
        raise FlagprofError(f"{path} exists. Choose another name, or replace a file with --force.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with publishing(path) as partial:
            yield partial
    except OSError as error:
        raise FlagprofError(f"{path} cannot be written: {error.strerror or error}. Choose another place.") from None
