"""Split a Perfetto file into its packets, so that one bad byte does not cost the whole file."""

from __future__ import annotations

from collections.abc import Iterator

_PACKET_TAG = 0x0A  # Field 1, of known length. A file is nothing but these, so files can be concatenated.
_TAIL_BYTES = 16
_TEXT_SAMPLE_BYTES = 64

# protobuf's wire format. A field's tag is its number, followed by three bits for its type.
_TYPE_BITS = 3
_TYPE_MASK = 0b111
_VARINT = 0
_FIXED_64 = 1
_LENGTH_DELIMITED = 2
_FIXED_32 = 5
_MAX_VARINT_BYTES = 10


def looks_like_packets(head: bytes) -> bool:
    return _is_sound_packet(head, 0) and not _looks_like_text(head)


class Packets:
    """Iterating gives each packet's bytes, and fills in `gaps` and `tail`."""

    def __init__(self, data: bytes | bytearray) -> None:
        self._data = data
        self.gaps = 0
        """How many stretches between packets were neither packets nor padding."""
        self.tail = b""
        """How the bytes after the last packet begin, without padding."""

    @property
    def ends_inside_a_packet(self) -> bool:
        """A packet's tag is also the newline, which an editor or a script may have added."""
        return len(self.tail) > 1 and self.tail[0] == _PACKET_TAG and not self.tail.isspace()

    def __iter__(self) -> Iterator[bytes]:
        data = self._data
        position = 0
        while position < len(data):
            if content := _packet_content(data, position):
                yield bytes(data[content])
                position = content.stop
            elif data[position] == 0:
                position += 1
            elif (following := self._next_packet(position + 1)) is not None:
                self.gaps += 1
                position = following
            else:
                self.tail = bytes(data[position : position + _TAIL_BYTES])
                return

    def _next_packet(self, position: int) -> int | None:
        """After damage, only a sound packet that is followed by another or by the end of the file is trusted."""
        data = self._data
        while (position := data.find(_PACKET_TAG, position)) != -1:
            if content := _packet_content(data, position):
                is_followed = content.stop == len(data) or _packet_content(data, content.stop) is not None
                if is_followed and _is_message(data, content.start, content.stop):
                    return position
            position += 1
        return None


def _looks_like_text(head: bytes) -> bool:
    """Text that begins with a newline can pass for a packet. Its first two bytes would be the tag and the length."""
    sample = head[:_TEXT_SAMPLE_BYTES]
    return sample.isascii() and all(byte >= ord(" ") or byte in b"\t\r\n" for byte in sample[2:])


def _varint(data: bytes | bytearray, position: int) -> tuple[int, int]:
    """Its value and its end. Where there is no varint, the end is beyond the data."""
    value = 0
    for index, byte in enumerate(data[position : position + _MAX_VARINT_BYTES]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, position + index + 1
    return 0, len(data) + 1


def _packet_content(data: bytes | bytearray, position: int) -> slice | None:
    """Where the content lies of the packet at `position`, if a whole one is there."""
    if position >= len(data) or data[position] != _PACKET_TAG:
        return None
    size, start = _varint(data, position + 1)
    if start + size > len(data):
        return None
    return slice(start, start + size)


def _is_sound_packet(data: bytes | bytearray, position: int) -> bool:
    content = _packet_content(data, position)
    return content is not None and _is_message(data, content.start, content.stop)


def _is_message(data: bytes | bytearray, position: int, end: int) -> bool:
    """Whether these bytes are one or more whole fields."""
    if position == end:
        return False
    while position < end:
        tag, position = _varint(data, position)
        number = tag >> _TYPE_BITS
        wire_type = tag & _TYPE_MASK
        if number == 0:
            return False
        if wire_type == _VARINT:
            _value, position = _varint(data, position)
        elif wire_type == _LENGTH_DELIMITED:
            size, position = _varint(data, position)
            position += size
        elif wire_type == _FIXED_64:
            position += 8
        elif wire_type == _FIXED_32:
            position += 4
        else:
            return False
    return position == end
