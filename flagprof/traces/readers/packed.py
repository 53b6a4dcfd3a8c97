"""Files that take a trace's place without being one: archives, Git LFS pointers and links that lead nowhere."""

from __future__ import annotations

import os
import re
from pathlib import Path

from flagprof.errors import FlagprofError
from flagprof.traces.io.stream import Stream
from flagprof.traces.problems import NoDataError, OtherOutputError
from flagprof.traces.readers.catalogue import is_named_like_a_trace
from flagprof.traces.readers.names import rank_in_name

_PACKINGS = {
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zXZ\0": "xz",
    b"BZh": "bzip2",
    b"\x04\x22\x4d\x18": "lz4",
    b"PK\x03\x04": "zip",
    b"7z\xbc\xaf\x27\x1c": "7z",
}
_TAR_SIGN_AT = 257
_PACKED_ENDING = re.compile(r"(?:\.(?:zstd?|xz|bz2|lz4|zip|7z|tgz|tar(?:\.gz)?))+$", re.I)
_TRACE_ENDING = re.compile(r"\.(?:json|csv|db|sqlite3?|pftrace|proto|nsys-rep)(?:\.gz)?$", re.I)
_LFS_POINTER = b"version https://git-lfs."


def unpacked_name(path: Path) -> str:
    return _PACKED_ENDING.sub("", path.name)


def may_stand_for_a_trace(path: Path) -> bool:
    """Whether a folder's reader has to say that it could not read this file."""
    if _is_dangling(path):
        return bool(_TRACE_ENDING.search(path.name)) or rank_in_name(Path(path.name)) is not None
    if not path.is_file():
        return False
    if _PACKED_ENDING.search(path.name):
        return True
    try:
        return bool(_TRACE_ENDING.search(path.name)) and Stream(path).head(64).startswith(_LFS_POINTER)
    except (OSError, FlagprofError):
        return False


def refuse(path: Path) -> None:
    """Raise an error that says what the file is, if it is of one of these kinds."""
    if _is_dangling(path):
        raise FlagprofError(f"{path} is a link to {os.readlink(path)}, which does not exist. Copy the file itself.")
    head = Stream(path).head(512)
    if head.startswith(_LFS_POINTER):
        raise FlagprofError(f"{path} is a Git LFS pointer, and not the trace itself. Fetch it with `git lfs pull`.")
    packing = _packing(head)
    if packing is None:
        return
    message = f"{path} is packed with {packing}, and flagprof unpacks only gzip. Unpack it first."
    if rank_in_name(path) is not None or is_named_like_a_trace(unpacked_name(path)):
        raise NoDataError(message)
    raise OtherOutputError(message)  # It may hold anything, such as the traces that lie unpacked beside it.


def _packing(head: bytes) -> str | None:
    if head.startswith(b"ustar", _TAR_SIGN_AT):
        return "tar"
    return next((name for sign, name in _PACKINGS.items() if head.startswith(sign)), None)


def _is_dangling(path: Path) -> bool:
    return os.path.islink(path) and not os.path.exists(path)
