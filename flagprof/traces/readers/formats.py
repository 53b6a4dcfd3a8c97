"""The formats, and which of them a file is in. A reader is imported only when its turn comes."""

from __future__ import annotations

import functools
import struct
from importlib import import_module
from pathlib import Path
from typing import Any

from flagprof.errors import FlagprofError
from flagprof.model.events import Trace
from flagprof.traces.io.stream import Stream
from flagprof.traces.problems import NoDataError
from flagprof.traces.readers import packed
from flagprof.traces.readers.declaration import Format, Tool
from flagprof.traces.readers.plugin_formats import load_formats

BAD_VALUES: tuple[type[Exception], ...] = (ValueError, ArithmeticError, RecursionError, struct.error)
"""What a corrupt file makes a reader raise."""
MISSED_CHECKS: tuple[type[Exception], ...] = (TypeError, LookupError)
"""What a reader raises where it has not checked a value. Users get a message, and the tests let these through."""


def _built_in(name: str, tool: Tool | None, choice: int) -> Format:
    def reader() -> Any:
        return import_module(f"{__package__}.{name}")

    return Format(
        name,
        version=1,
        recognises=lambda path, head: reader().recognises(path, head),
        read=lambda path: reader().read(path),
        members=lambda path: reader().members(path) if hasattr(reader(), "members") else [path],
        tool=tool,
        choice=choice,
        read_with_program=(lambda path, program: reader().read(path, program)) if name == "nsys_report" else None,
    )


# In the order of detection: hipprof's JSON is a special case of the Chrome JSON that Kineto's reader accepts.
BUILT_IN = (
    _built_in("hipprof_json", Tool("hipprof"), 1),
    _built_in("kineto", Tool("kineto"), 0),
    _built_in("hipprof_db", Tool("hipprof"), 0),
    _built_in("nsys_sqlite", Tool("nsys"), 0),
    _built_in("rocpd", Tool("rocm"), 0),
    _built_in("rocprof_csv", Tool("rocm"), 1),
    _built_in("rocprof_json", Tool("rocm"), 2),
    _built_in("summary_csv", None, 4),
    _built_in("nsys_report", Tool("nsys"), 1),
    _built_in("pftrace", Tool("rocm"), 3),
    _built_in("refused", None, 0),
)


@functools.cache
def all_formats() -> tuple[Format, ...]:
    """In the order of detection. Plugins come first, since a plugin's format may be a dialect of a built-in one."""
    return (*load_formats({each.name for each in BUILT_IN}), *BUILT_IN)


def reader_versions() -> dict[str, int]:
    return {each.name: each.version for each in all_formats()}


def detect(path: Path) -> Format | None:
    head = Stream(path).head()
    return next((each for each in all_formats() if each.recognises(path, head)), None)


def read(path: Path, nsys: str | None = None) -> Trace:
    """Read a file, with the files that belong to it. `nsys` is the binary that exports a `.nsys-rep`."""
    try:
        return _detect_and_read(path, nsys)
    except OSError as error:
        raise FlagprofError(
            f"{error.filename or path} cannot be read: {error.strerror}. Check the path and its permissions."
        ) from None
    except BAD_VALUES + MISSED_CHECKS as error:
        raise FlagprofError(
            f"{path} is corrupt, or from a release that flagprof does not know ({type(error).__name__}). "
            "Copy or export it again."
        ) from error


def _detect_and_read(path: Path, program: str | None) -> Trace:
    packed.refuse(path)
    found = detect(path)
    if found is None:
        raise _why_unreadable(path)
    trace = found.read_with_program(path, program) if program and found.read_with_program else found.read(path)
    trace.info.read_by = {found.name: found.version}
    return trace


def _why_unreadable(path: Path) -> FlagprofError:
    stream = Stream(path)
    if stream.head().strip():
        csv = ", with its header as the first line and unchanged" * (path.suffix.lower() == ".csv")
        return FlagprofError(
            f"{path} is not a trace in any format that flagprof reads. Give a profiler's own output{csv}."
        )
    cause = stream.damage or "it is empty, so the profiler was killed, the export failed or the disk was full"
    return (FlagprofError if stream.damage else NoDataError)(f"{path} holds no data: {cause}. Copy or record it again.")
