"""Tell which format a file is in, and read it."""

from __future__ import annotations

import struct
from pathlib import Path

from flagprof.errors import FlagprofError
from flagprof.model.events import Trace
from flagprof.traces.io.stream import Stream
from flagprof.traces.problems import NoDataError
from flagprof.traces.readers import packed
from flagprof.traces.readers.catalogue import all_formats
from flagprof.traces.readers.declaration import Format

BAD_VALUES: tuple[type[Exception], ...] = (ValueError, ArithmeticError, RecursionError, struct.error)
"""What a corrupt file makes a reader raise."""
MISSED_CHECKS: tuple[type[Exception], ...] = (TypeError, LookupError)
"""What a reader raises where it has not checked a value. Users get a message, and the tests let these through."""


def reader_versions() -> dict[str, int]:
    return {each.name: each.version for each in all_formats()}


def detect(path: Path) -> Format | None:
    head = Stream(path).head()
    for each in all_formats():
        if each.recognises(path, head):
            return each
    return None


def read(path: Path, program: str | None = None) -> Trace:
    """Read a file, with the files that belong to it. `program` is the profiler, for a format that it has to export."""
    try:
        packed.refuse(path)
        found = detect(path)
        if found is None:
            raise _why_unreadable(path)
        trace = _read_as(found, path, program)
    except OSError as error:
        raise FlagprofError(
            f"{error.filename or path} cannot be read: {error.strerror}. Check the path and its permissions."
        ) from None
    except BAD_VALUES + MISSED_CHECKS as error:
        raise FlagprofError(
            f"{path} is corrupt, or from a release that flagprof does not know ({type(error).__name__}). "
            "Copy or export it again."
        ) from error
    trace.info.read_by = {found.name: found.version}
    return trace


def _read_as(found: Format, path: Path, program: str | None) -> Trace:
    if program and found.read_with_program:
        return found.read_with_program(path, program)
    return found.read(path)


def _why_unreadable(path: Path) -> FlagprofError:
    stream = Stream(path)
    if stream.head().strip():
        fix = "Give a profiler's own output"
        if path.suffix.lower() == ".csv":
            fix += ", with its header as the first line and unchanged"
        return FlagprofError(f"{path} is not a trace in any format that flagprof reads. {fix}.")
    if stream.damage:
        return FlagprofError(f"{path} holds no data: {stream.damage}. Copy or record it again.")
    return NoDataError(
        f"{path} holds no data: it is empty, so the profiler was killed, the export failed or the disk was full. "
        "Copy or record it again."
    )
