"""The ways in which one file may be compressed: how each is told, and how it is opened."""

from __future__ import annotations

import io
import re
import sys
from pathlib import Path
from typing import BinaryIO

GZIP = "gzip"
ENDINGS = (".gz", ".zst", ".zstd", ".xz", ".bz2")
ANY_ENDING = f"(?:{'|'.join(map(re.escape, ENDINGS))})?"
"""In a regular expression: one of these endings, or none."""
SIGN_BYTES = 10

_SIGNS = {
    GZIP: re.compile(rb"\x1f\x8b"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),  # pzstd begins with a frame that is skipped.
    "xz": re.compile(rb"\xfd7zXZ\0"),
    "bzip2": re.compile(rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)"),
}


def compression_of(start: bytes) -> str | None:
    """From a file's first `SIGN_BYTES`. None where it is not compressed."""
    return next((name for name, sign in _SIGNS.items() if sign.match(start)), None)


def plain_name(file_name: str) -> str:
    """The name without the ending that compression added."""
    return re.sub(f"{ANY_ENDING}$", "", file_name)


def existing_form(plain: Path) -> Path | None:
    """This file, or else a compressed one in its place. None where there is neither."""
    forms = (plain.with_name(plain.name + ending) for ending in ("", *ENDINGS))
    return next((form for form in forms if form.is_file()), None)


def open_compressed(file: BinaryIO, compression: str) -> tuple[io.BufferedIOBase, type[Exception]]:
    """The content of a file in any compression but gzip, and what reading it raises where it is corrupt."""
    if compression == "xz":
        import lzma

        return lzma.LZMAFile(file), lzma.LZMAError
    if compression == "bzip2":
        import bz2

        return bz2.BZ2File(file), OSError
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    window = zstd.DecompressionParameter.window_log_max  # By default, what `zstd --long=31` wrote is refused.
    return zstd.ZstdFile(file, options={window: window.bounds()[1]}), zstd.ZstdError
