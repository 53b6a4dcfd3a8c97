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
_UNCHECKED_BYTES = 64 << 20
"""A file may inflate to this size at any ratio."""
_USUAL_INFLATION = 16
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_WBITS = 16 + zlib.MAX_WBITS


class Stream:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.damage: str | None = None
        """Why the blocks ended early or cannot be trusted. It is set once they have been read that far."""

    def blocks(self) -> Iterator[bytes]:
        with open(self.path, "rb") as file:
            is_compressed = file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
            file.seek(0)
            if is_compressed:
                yield from self._inflate(file)
            else:
                while block := file.read(BLOCK):
                    yield block

    def head(self, size: int = 1 << 16) -> bytes:
        head = bytearray()
        for block in self.blocks():
            head += block
            if len(head) >= size:
                break
        return bytes(head[:size])

    def whole(self) -> bytearray:
        """All blocks. Unlike `bytes.join`, this never holds them twice."""
        data = bytearray()
        for block in self.blocks():
            data += block
        return data

    def _inflate(self, file: BinaryIO) -> Iterator[bytes]:
        inflater: Any = isal_zlib.decompressobj(_GZIP_WBITS)
        inflated = 0
        while data := file.read(BLOCK // _USUAL_INFLATION):
            while data:
                if inflater.eof:  # Another member may follow, or padding.
                    data = data.lstrip(b"\0")
                    if not data:
                        break
                    inflater = isal_zlib.decompressobj(_GZIP_WBITS)
                try:
                    block = inflater.decompress(data)
                except (isal_zlib.error, zlib.error) as error:
                    self.damage = f"its gzip data is corrupt after {inflated:,} bytes ({error})"
                    return
                data = inflater.unused_data if inflater.eof else b""
                inflated += len(block)
                if inflated > max(_UNCHECKED_BYTES, MAX_INFLATION * file.tell()):
                    raise FlagprofError(
                        f"{self.path} inflates more than {MAX_INFLATION} times, which no trace does. "
                        "If it is one, unpack it with gunzip first."
                    )
                yield block
        if not inflater.eof:
            self.damage = f"its gzip data is cut off after {inflated:,} bytes"
