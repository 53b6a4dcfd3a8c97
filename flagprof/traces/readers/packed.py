"""Files that take a trace's place without being one: archives, Git LFS pointers and links that lead nowhere."""

from __future__ import annotations

import os
import re
from pathlib import Path

from flagprof.errors import FlagprofError
from flagprof.traces.io import archives
from flagprof.traces.io.compression import plain_name
from flagprof.traces.io.stream import Stream
from flagprof.traces.problems import NoDataError, OtherOutputError
from flagprof.traces.readers.catalogue import is_named_like_a_trace
from flagprof.traces.readers.names import rank_in_name

_PACKINGS = {
    b"\x04\x22\x4d\x18": "lz4",
    b"7z\xbc\xaf\x27\x1c": "7z",
    b"Rar!\x1a\x07": "rar",
}
"""The kinds of archive that are not read."""
_PACKED_ENDING = re.compile(r"(?:\.(?:gz|zstd?|xz|bz2|lz4|zip|7z|rar|tgz|tzst|txz|tbz2?|tar))+$", re.I)
_TRACE_ENDING = re.compile(r"\.(?:json|csv|db|sqlite3?|pftrace|proto|nsys-rep)$", re.I)
_LFS_POINTER = b"version https://git-lfs."


def unpacked_name(path: Path) -> str:
    return _PACKED_ENDING.sub("", path.name)


def is_named_as_a_recording(path: Path) -> bool:
    """Whether its name says that an archive holds a trace, or a rank's."""
    name = unpacked_name(path)
    if archives.TENSORS.search(name):  # As in `rank0/model.pth.tar`.
        return False
    is_compressed_trace = name != path.name and bool(_TRACE_ENDING.search(name))
    return rank_in_name(path) is not None or is_compressed_trace or is_named_like_a_trace(name)


def is_named_as_a_packed_recording(path: Path) -> bool:
    """Such a file is missed even where damage has left nothing to tell it by. A rank's compressed log is not."""
    name = unpacked_name(path)
    if name == path.name:
        return False
    if is_named_like_a_trace(name):
        return True
    if rank_in_name(Path(name)) is None or archives.TENSORS.search(name):
        return False
    is_named_as_an_archive = plain_name(path.name) != name
    return is_named_as_an_archive or _gives_nothing(path)


def _gives_nothing(path: Path) -> bool:
    stream = Stream(path)
    try:
        return not stream.head() and stream.damage is not None
    except (OSError, FlagprofError):
        return True


def may_stand_for_a_trace(path: Path) -> bool:
    """Whether a folder's reader has to say that it could not read this file."""
    if _is_dangling(path):
        return bool(_TRACE_ENDING.search(unpacked_name(path))) or rank_in_name(Path(path.name)) is not None
    if not path.is_file():
        return False
    try:
        if unpacked_name(path) != path.name and _packing(path):
            return True
        return bool(_TRACE_ENDING.search(unpacked_name(path))) and Stream(path).head(64).startswith(_LFS_POINTER)
    except (OSError, FlagprofError):
        return False


def refuse(path: Path) -> None:
    """Raise an error that says what the file is, if it is of one of these kinds."""
    if _is_dangling(path):
        raise FlagprofError(f"{path} is a link to {os.readlink(path)}, which does not exist. Copy the file itself.")
    if Stream(path).head(64).startswith(_LFS_POINTER):
        raise FlagprofError(f"{path} is a Git LFS pointer, and not the trace itself. Fetch it with `git lfs pull`.")
    packing = _packing(path)
    if packing is None:
        return
    if packing in _PACKINGS.values():
        message = f"{path} is packed with {packing}, which flagprof does not read. Unpack it first."
    else:
        message = f"{path} is packed with {packing}, and was not opened. To read it, give its own path."
    if is_named_as_a_recording(path):
        raise NoDataError(message)
    raise OtherOutputError(message)  # It may hold anything, such as the traces that lie unpacked beside it.


def _packing(path: Path) -> str | None:
    head = Stream(path).head(64)
    return archives.kind_of(path) or next((name for sign, name in _PACKINGS.items() if head.startswith(sign)), None)


def _is_dangling(path: Path) -> bool:
    return os.path.islink(path) and not os.path.exists(path)
