"""Stream a JSON document whose bulk lies in many arrays of objects, at any depth and in any order.

Each such array is lifted out, and decoded a run of items at a time. What is left, the outline, is small and is decoded
last. It tells where each array belongs. Nothing is salvaged.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import msgspec

from flagprof.traces.io.json_text import JsonText, comma_before
from flagprof.traces.io.stream import Stream

Outline = TypeVar("Outline")
Decode = Callable[[bytes], Any]
"""Turns the bytes of a JSON array into a batch, or raises `msgspec.DecodeError`."""

_ARRAY_OF_OBJECTS = re.compile(rb'"(\w+)"\s*:\s*\[(?=\s*\{)')
_FIRST_KEY = re.compile(rb'\s*\{\s*("\w+")')
_SPACE = re.compile(r"[ \t\r\n]*")
_ITEM_FINDER = json.JSONDecoder()
_BYTE_IN_ERROR = re.compile(r"(?<=\(byte )\d+(?=\)$)")
_ITEM_IN_ERROR = re.compile(r"(?<= - at `)\$\[\d+\]")


class Lifted(msgspec.Struct):
    """In the outline, the only item of an array that was lifted out."""

    lifted: int


class ArrayStream:
    """Lifts out the arrays whose keys are words. Those that have no entry in `decoders` are checked and dropped."""

    def __init__(self, stream: Stream, decoders: Mapping[str, Decode]) -> None:
        self._text = JsonText(stream)
        self._decoders = decoders
        self._batches: list[list[Any]] = []
        """For each lifted array."""
        self._outline = bytearray()
        self._offsets: dict[int, int] = {}
        """For each position in the outline at which the file's own text resumes, where that is in the file."""

    def read(self, outline_type: type[Outline]) -> Outline:
        """Raises `msgspec.DecodeError`. Bytes that are not UTF-8 are replaced."""
        text = self._text
        while b"{" not in text.pending and text.read_block():
            pass
        text.drop(max(text.pending.find(b"{"), 0))  # Byte order marks.
        self._offsets[0] = text.offset
        while (name := self._go_into_next_array()) is not None:
            self._outline += msgspec.json.encode(Lifted(len(self._batches)))
            self._batches.append(list(self._batches_of_array(name)))
            self._offsets[len(self._outline)] = text.offset
        try:
            return msgspec.json.decode(_as_utf8(bytes(self._outline)), type=outline_type, strict=False)
        except msgspec.DecodeError as error:
            raise msgspec.DecodeError(_BYTE_IN_ERROR.sub(self._offset_in_file, str(error))) from None

    def take(self, array: list[Lifted]) -> Iterator[Any]:
        """The batches of one of the outline's arrays. Each is let go of as it is given."""
        for place in array:
            batches = self._batches[place.lifted]
            batches.reverse()
            while batches:
                yield batches.pop()

    def _go_into_next_array(self) -> str | None:
        """Add the text up to its opening bracket to the outline, and return its key. None at the end of the file."""
        text = self._text
        while not (opening := _ARRAY_OF_OBJECTS.search(text.pending)):
            self._add_to_outline(text.pending.rfind(b",") + 1)  # An opening that is only partly read has no comma.
            if text.is_too_large:
                raise msgspec.DecodeError(f"no value ends after byte {text.offset}")
            if not text.read_block():
                self._add_to_outline(len(text.pending))
                return None
        self._add_to_outline(opening.end())
        return opening[1].decode()

    def _add_to_outline(self, size: int) -> None:
        self._outline += self._text.pending[:size]
        self._text.drop(size)

    def _batches_of_array(self, name: str) -> Iterator[Any]:
        """Read up to its closing bracket."""
        text = self._text
        decode = self._decoders.get(name, _check)
        first_key = _FIRST_KEY.match(text.pending)
        comma = comma_before(rb"\{\s*" + (first_key[1] if first_key else b""))
        while True:
            if end := text.last_comma(comma):
                try:
                    yield decode(_as_utf8(text.run_until(end)))
                except msgspec.DecodeError:
                    pass  # That comma may lie inside an item, or beyond the array.
                else:
                    text.drop(end + len(b","))
            if end := _end_of_whole_items(text.pending):
                yield self._decode(decode, text.run_until(end), name)
                is_closed = text.pending.startswith(b"]", end)
                text.drop(end if is_closed else end + len(b","))
                if is_closed:
                    return
            if text.is_too_large or not text.read_block():
                self._decode(decode, b"[" + text.pending, name)  # The decoder has the words for what is wrong.
                raise msgspec.DecodeError(f"{name} has a comma too many before byte {text.offset}")

    def _decode(self, decode: Decode, run: bytes, name: str) -> Any:
        """`run` begins where the pending text does. An error gives its place in the file, and not in the run."""
        offset = self._text.offset
        try:
            return decode(_as_utf8(run))
        except msgspec.DecodeError as error:
            message = _BYTE_IN_ERROR.sub(lambda byte: str(offset + int(byte[0]) - len(b"[")), str(error))
            raise msgspec.DecodeError(_ITEM_IN_ERROR.sub(f"{name}[]", message)) from None

    def _offset_in_file(self, in_outline: re.Match[str]) -> str:
        position = int(in_outline[0])
        resumed = max(start for start in self._offsets if start <= position)
        return str(self._offsets[resumed] + position - resumed)


def _end_of_whole_items(data: bytes) -> int | None:
    """The position of the bracket that closes the array, or else of the last comma that follows a whole item."""
    text = data.decode("latin-1")  # A character for each byte.
    end = None
    position = 0
    while True:
        try:
            _item, position = _ITEM_FINDER.raw_decode(text, _after_space(text, position))
        except ValueError:
            return end
        position = _after_space(text, position)
        if text.startswith("]", position):
            return position
        if not text.startswith(",", position):
            return end
        end = position
        position += 1


def _after_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def _as_utf8(data: bytes) -> bytes:
    return data if data.isascii() else data.decode(errors="replace").encode()


def _check(run: bytes) -> None:
    msgspec.json.decode(run, type=msgspec.Raw)
