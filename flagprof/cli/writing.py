"""Writing to a file, and to standard output."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

from flagprof.errors import FlagprofError, printable

Force = Annotated[bool, typer.Option("--force", help="Replace the output file if it exists.")]


def write_new(path: Path, force: bool, as_json: bool, write: Callable[[Path], object]) -> None:
    """`write` gets a name beside `path`, which takes its place only once the file is whole."""
    from flagprof.output import json
    from flagprof.store.publishing import publishing

    if os.path.isdir(path):
        raise FlagprofError(f"{path} exists, and is a folder. Name a file to write.")
    if os.path.lexists(path) and not (force and path.is_file()):
        raise FlagprofError(f"{path} exists. Choose another name, or replace a file with --force.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with publishing(path) as partial:
            write(partial)
    except OSError as error:
        raise FlagprofError(f"{path} cannot be written: {error.strerror or error}. Choose another place.") from None
    size = path.stat().st_size
    print(
        json.dumps({"path": str(path), "bytes": size})
        if as_json
        else printable(f"Wrote {path} ({size / 1000:,.0f} kB)")
    )


class Output:
    """Standard output, where a reader that leaves early, as `head` does, does not change the exit code."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.unread = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError as error:
            self.unread = True
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
            if not isinstance(error, BrokenPipeError):
                raise FlagprofError(f"The output cannot be written: {error.strerror}. Send it elsewhere.") from None
        return len(text)
