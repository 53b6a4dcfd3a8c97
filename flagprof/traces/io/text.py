"""The lines of a text file, in any of the encodings and line endings that it may have been saved with."""

from __future__ import annotations

import io
from collections.abc import Iterator

import webencodings

from flagprof.errors import FlagprofError
from flagprof.traces.io.stream import Stream

MAX_LINE = 1 << 24


def first_lines(head: bytes) -> list[str]:
    text, _encoding = webencodings.decode(head, "utf-8")
    lines: list[str] = text.splitlines()
    return lines


def lines_of(stream: Stream) -> Iterator[str]:
    """The last is empty unless the file ends in the middle of a line."""
    texts, _encoding = webencodings.iter_decode(stream.blocks(), "utf-8")
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    unfinished = ""
    count = 0
    for text in texts:
        *lines, unfinished = (unfinished + newlines.decode(text)).split("\n")
        if len(unfinished) > MAX_LINE:
            raise unreadable(stream, f"line {count + 1} is over {MAX_LINE >> 20} MiB long")
        count += len(lines)
        yield from lines
    yield unfinished


def unreadable(stream: Stream, cause: str) -> FlagprofError:
    return FlagprofError(f"{stream.path} cannot be read: {cause}. Give the file as the profiler wrote it.")
