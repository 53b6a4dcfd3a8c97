"""Split a Perfetto file into its packets, so that one bad byte does not cost the whole file."""

from __future__ import annotations

from collections.abc import Iterator

_PACKET = 0x0A  # Field 1, of known length. A file is nothing but these, so files can be concatenated.
_FIXED_SIZES = {1: 8, 5: 4}


def looks_like_packets(head: bytes) -> bool:
    end = _packet_end(head, 0)
    if end is None or not _is_message(head, _varint(head, 1)[1], end):
        return False
    is_text = all(byte >= 32 or byte in b"\t\r\n" for byte in head[2:64]) and head[:64].isascii()
    return not is_text


class Packets:
    def __init__(self, data: bytes | bytearray) -> None:
        self._data = data
        self.gaps = 0
        """Stretches between packets that were neither packets nor padding."""
        self.tail = b""
        """How the bytes after the last packet begin, without padding."""

    def __iter__(self) -> Iterator[bytes]:
        data, position = self._data, 0
        while position < len(data):
            if (end := _packet_end(data, position)) is not None:
                yield bytes(data[_varint(data, position + 1)[1] : end])
                position = end
            elif data[position] == 0:
                position += 1
            elif (following := self._next_packet(position + 1)) is not None:
                self.gaps += 1
                position = following
            else:
                self.tail = bytes(data[position : position + 16])
                return

    def _next_packet(self, position: int) -> int | None:
        data = self._data
        while (position := data.find(_PACKET, position)) != -1:
            end = _packet_end(data, position)
            followed = end is not None and (end == len(data) or _packet_end(data, end) is not None)
            if followed and end and _is_message(data, _varint(data, position + 1)[1], end):
                return position
            position += 1
        return None


def _varint(data: bytes | bytearray, position: int) -> tuple[int, int]:
    """Its value and its end, which is beyond the data where it is no varint."""
    value = 0
    for index, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    return 0, len(data) + 1


def _packet_end(data: bytes | bytearray, position: int) -> int | None:
    if position >= len(data) or data[position] != _PACKET:
        return None
    size, start = _varint(data, position + 1)
    return start + size if start + size <= len(data) else None


def _is_message(data: bytes | bytearray, position: int, end: int) -> bool:
    if position == end:
        return False
    while position < end:
        tag, position = _varint(data, position)
        if tag < 8 or tag & 7 not in (0, 1, 2, 5):
            return False
        if tag & 7 in _FIXED_SIZES:
            position += _FIXED_SIZES[tag & 7]
        else:
            value, position = _varint(data, position)
            position += value if tag & 7 == 2 else 0
    return position == end
