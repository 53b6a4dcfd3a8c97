"""The text of a JSON file, read a block at a time, from which runs of an array's items are cut.

A run ends at a comma that looks as if it lay between two items. That is a guess, and decoding the run tests it.
"""

from __future__ import annotations

import re

from flagprof.traces.io.stream import Stream

MAX_ITEM = 64 << 20
"""The most bytes in one item, and in the metadata before or after a trace's events."""
OVERLAP = 256
"""A search in a new block begins this many bytes before it, since a match may span two blocks."""
_NEAR_THE_END = 1 << 14


def first_character(head: bytes) -> str:
    """The character with which a JSON document opens. Only ASCII can be one."""
    return head.decode("ascii", errors="ignore").lstrip(" \t\r\n")[:1]


def comma_before(item_start: bytes) -> re.Pattern[bytes]:
    """Finds the comma between two objects, given a regular expression for how the second begins."""
    return re.compile(rb"\}\s*(,)\s*" + item_start)


class JsonText:
    def __init__(self, stream: Stream) -> None:
        self._blocks = stream.blocks()
        self.pending = b""
        """What has been read and not yet dropped."""
        self.offset = 0
        """Where in the file that begins."""
        self.new_bytes = 0
        """The size of the last block."""
        # Once glibc has freed a block this large, it reuses smaller ones where it would map and fault in each anew.
        bytes(16 << 20)

    @property
    def is_too_large(self) -> bool:
        return len(self.pending) > MAX_ITEM

    def read_block(self) -> bool:
        """False at the end of the file."""
        block = next(self._blocks, None)
        if block is None:
            return False
        self.pending += block
        self.new_bytes = len(block)
        return True

    def drop(self, size: int) -> None:
        self.pending = self.pending[size:]
        self.offset += size

    def last_comma(self, comma: re.Pattern[bytes]) -> int | None:
        """There is usually one near the end. Only if there is none are all the new bytes searched."""
        for reach in (_NEAR_THE_END, self.new_bytes + OVERLAP):
            if found := list(comma.finditer(self.pending, max(0, len(self.pending) - reach))):
                return found[-1].start(1)
        return None

    def run_until(self, end: int) -> bytes:
        """The items before this position, as an array."""
        return b"".join((b"[", memoryview(self.pending)[:end], b"]"))
