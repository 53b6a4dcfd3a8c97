"""A file's bytes in blocks, inflated where it is gzip, as far as they can be had."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from isal import isal_zlib

from flagprof.errors import FlagprofError

BLOCK = 1 << 20
MAX_INFLATION = 500
"""Traces inflate 10 to 40 times, and a run of one byte about 1,000 times."""
_INFLATION_GRACE = 64 << 20
_GZIP = b"\x1f\x8b"


class Stream:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.damage: str | None = None
        """Why the blocks ended early or cannot be trusted, once they have."""

    def blocks(self) -> Iterator[bytes]:
        with open(self.path, "rb") as file:
            compressed = file.read(2) == _GZIP
            file.seek(0)
            yield from self._inflate(file) if compressed else iter(lambda: file.read(BLOCK), b"")

    def head(self, size: int = 1 << 16) -> bytes:
        head = b""
        for block in self.blocks():
            head += block
            if len(head) >= size:
                break
        return head[:size]

    def _inflate(self, file: BinaryIO) -> Iterator[bytes]:
        inflater: Any = isal_zlib.decompressobj(31)
        inflated = 0
        while data := file.read(BLOCK // 16):
            while data:
                if inflater.eof:  # Another member may follow, or padding.
                    if not (data := data.lstrip(b"\0")):
                        break
                    inflater = isal_zlib.decompressobj(31)
                try:
                    block = inflater.decompress(data)
                except (isal_zlib.error, zlib.error) as error:
                    self.damage = f"its gzip data is corrupt after {inflated:,} bytes ({error})"
                    return
                data = inflater.unused_data if inflater.eof else b""
                inflated += len(block)
                if inflated > max(_INFLATION_GRACE, MAX_INFLATION * file.tell()):
                    raise FlagprofError(
                        f"{self.path} inflates more than {MAX_INFLATION} times, which no trace does. "
                        "If it is one, unpack it with gunzip first."
                    )
                yield block
        if not inflater.eof:
            self.damage = f"its gzip data is cut off after {inflated:,} bytes"
