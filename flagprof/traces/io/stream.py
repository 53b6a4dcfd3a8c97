"""A file's bytes in blocks, inflated where it is compressed, as far as they can be had."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from isal import isal_zlib

from flagprof.errors import FlagprofError
from flagprof.traces.io.compression import GZIP, SIGN_BYTES, compression_of, open_compressed
from flagprof.traces.io.members import outermost

BLOCK = 1 << 19
"""A block and what is decoded from it then stay in a core's cache."""
MAX_INFLATION = 500
"""Traces inflate 10 to 40 times, and a run of one byte about 1,000 times."""
_UNCHECKED_BYTES = 64 << 20
"""A file may inflate to this size at any ratio."""
_USUAL_INFLATION = 16
_GZIP_WBITS = 16 + zlib.MAX_WBITS


def check_inflation(path: Path, inflated: int, packed: int) -> None:
    """Both are counts of bytes."""
    if inflated > max(_UNCHECKED_BYTES, MAX_INFLATION * packed):
        raise FlagprofError(
            f"{path} inflates more than {MAX_INFLATION} times, which no trace does. If it is one, unpack it first."
        )


class Stream:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.damage: str | None = None
        """Why the blocks ended early or cannot be trusted. It is set once they have been read that far."""
        self.compression: str | None = None
        """It is set once a block has been asked for."""

    def blocks(self) -> Iterator[bytes]:
        with open(self.path, "rb") as file:
            self.compression = compression_of(file.read(SIGN_BYTES))
            file.seek(0)
            if self.compression is None:
                while block := file.read(BLOCK):
                    yield block
                return
            real_size = outermost(self.path).stat().st_size  # An archive's own inflation counts too.
            inflated = 0
            for block in self._gunzip(file) if self.compression == GZIP else self._inflate(file, self.compression):
                inflated += len(block)
                check_inflation(self.path, inflated, min(file.tell(), real_size))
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

    def _inflate(self, file: BinaryIO, compression: str) -> Iterator[bytes]:
        content, corrupt = open_compressed(file, compression)
        try:
            while block := content.read1(BLOCK):
                yield block
        except EOFError:
            self.damage = f"its {compression} data is cut off after {content.tell():,} bytes"
        except corrupt as error:
            self.damage = f"its {compression} data is corrupt after {content.tell():,} bytes ({error})"

    def _gunzip(self, file: BinaryIO) -> Iterator[bytes]:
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
                yield block
        if not inflater.eof:
            self.damage = f"its gzip data is cut off after {inflated:,} bytes"
