"""The formats, and which of them a file is in. A reader is imported only when its turn comes."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Protocol

from flagprof.errors import FlagprofError
from flagprof.model.events import Trace
from flagprof.traces.io.stream import Stream
from flagprof.traces.problems import NoDataError
from flagprof.traces.readers import packed

BAD_VALUES: tuple[type[Exception], ...] = (ValueError, ArithmeticError, RecursionError, struct.error)
"""What a corrupt file makes a reader raise."""
MISSED_CHECKS: tuple[type[Exception], ...] = (TypeError, LookupError)
"""What a reader raises where it has not checked a value. Users get a message, and the tests let these through."""


class Reader(Protocol):
    """A reader of more than the one file also has `members(path)`, which lists every file that `read` looks at."""

    def recognises(self, path: Path, head: bytes) -> bool:
        """Whether a file that begins with `head`, inflated, is in this format."""

    def read(self, path: Path) -> Trace: ...


@dataclass(frozen=True)
class Format:
    module: str
    tool: str
    """Only files of one tool can be the same recording. Empty where only the file's name tells."""
    choice: int
    """Of one recording's files, the lowest is read."""
    version: int = 1
    """Raise it when the reader's result changes. Cached summaries and digests are then made again."""

    @property
    def reader(self) -> Reader:
        reader: Reader = import_module(f"{__package__}.{self.module}")
        return reader

    def members(self, path: Path) -> list[Path]:
        return list(getattr(self.reader, "members", lambda path: [path])(path))


# In the order of detection: hipprof's JSON is a special case of the Chrome JSON that Kineto's reader accepts.
FORMATS = (
    Format("hipprof_json", "hipprof", 1),
    Format("kineto", "kineto", 0),
    Format("hipprof_db", "hipprof", 0),
    Format("nsys_sqlite", "nsys", 0),
    Format("rocpd", "rocm", 0),
    Format("rocprof_csv", "rocm", 1),
    Format("rocprof_json", "rocm", 2),
    Format("summary_csv", "", 4),
    Format("nsys_report", "nsys", 1),
    Format("pftrace", "rocm", 3),
    Format("refused", "", 0),
)


def reader_versions() -> dict[str, int]:
    return {each.module: each.version for each in FORMATS}


def detect(path: Path) -> Format | None:
    head = Stream(path).head()
    return next((each for each in FORMATS if each.reader.recognises(path, head)), None)


def read(path: Path, nsys: str | None = None) -> Trace:
    """Read a file, with the files that belong to it. `nsys` is the binary that exports a `.nsys-rep`."""
    try:
        packed.refuse(path)
        found = detect(path)
        if found is None:
            raise _why_unreadable(path)
        options = {"nsys": nsys} if found.module == "nsys_report" else {}
        trace = found.reader.read(path, **options)
        trace.info.read_by = {found.module: found.version}
        return trace
    except OSError as error:
        raise FlagprofError(
            f"{error.filename or path} cannot be read: {error.strerror}. Check the path and its permissions."
        ) from None
    except BAD_VALUES + MISSED_CHECKS as error:
        raise FlagprofError(
            f"{path} is corrupt, or from a release that flagprof does not know ({type(error).__name__}). "
            "Copy or export it again."
        ) from error


def _why_unreadable(path: Path) -> FlagprofError:
    stream = Stream(path)
    if stream.head().strip():
        csv = ", with its header as the first line and unchanged" * (path.suffix.lower() == ".csv")
        return FlagprofError(
            f"{path} is not a trace in any format that flagprof reads. Give a profiler's own output{csv}."
        )
    cause = stream.damage or "it is empty, so the profiler was killed, the export failed or the disk was full"
    return (FlagprofError if stream.damage else NoDataError)(f"{path} holds no data: {cause}. Copy or record it again.")
