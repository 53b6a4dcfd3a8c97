"""Write files so that none is ever seen half-written. The trainer uses this: standard library only."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from flagprof.errors import FlagprofError

PARTIAL = ".partial"
"""Ends the name of a file that is still being written."""


@contextlib.contextmanager
def publishing(path: Path) -> Iterator[Path]:
    """Yield a name to write to, which becomes `path` only once the file or folder is whole."""
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        yield partial
        partial.replace(path)
    except BaseException:
        if partial.is_dir():
            shutil.rmtree(partial, ignore_errors=True)
        else:
            partial.unlink(missing_ok=True)
        raise


def check_writable(directory: Path, key: str = "profile_dir") -> None:
    """Refuse a run directory that cannot be written, and leave nothing behind."""
    with refusing_unwritable(directory, key):
        existing = next(path for path in (directory, *directory.parents) if os.path.lexists(path))
        with tempfile.TemporaryFile(dir=existing, buffering=0) as file:
            file.write(b"\n")


@contextlib.contextmanager
def refusing_unwritable(directory: Path, key: str = "profile_dir") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FlagprofError(
            f"Profiles cannot be written to {directory}: {error.strerror}. Set {key} to a folder that you can write to."
        ) from None
