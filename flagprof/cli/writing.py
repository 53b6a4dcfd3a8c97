"""Writing to standard output."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

from flagprof.errors import FlagprofError, printable

if TYPE_CHECKING:
    from flagprof.api.public import Answer
    from flagprof.api.writing import WrittenFile

Force = Annotated[bool, typer.Option("--force", help="Replace the output file if it exists.")]


def print_json(answer: Answer) -> None:
    from flagprof.output import json

    for piece in json.pieces(answer.document()):
        sys.stdout.write(piece)
    print()


def describe_file(file: WrittenFile) -> str:
    return printable(f"Wrote {file.path} ({file.size_bytes / 1000:,.0f} kB)")


class Output:
    """Standard output, where a reader that leaves early, as `head` does, does not change the exit code."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.unread = False
        """Whether its reader has left."""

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
