"""Stream the events of a Chrome-style JSON trace in bounded memory, and salvage what is damaged.

Whole runs of events go through a typed decoder at once. Only where that fails are events taken one at a time.
"""

from __future__ import annotations

import codecs
import itertools
import json
import re
from collections.abc import Callable, Generator, Iterator
from decimal import Decimal
from typing import Any, Generic, TypeVar

from flagprof.errors import FlagprofError
from flagprof.model.events import Info
from flagprof.traces.io.stream import Stream

MAX_EVENT = 64 << 20
"""The most bytes in one event, and in the metadata before or after the events."""
MAX_DAMAGED = 100_000

T = TypeVar("T")
_OPENING = re.compile(rb'"traceEvents"\s*:\s*\[|\A\s*\[')
_EVENT_START = r'\{\s*"(?:ph|name|cat|pid|tid|ts|args|dur|id|bp)"\s*:'
_BOUNDARY = re.compile(rb"\}\s*(,)\s*" + _EVENT_START.encode())
_NEXT_EVENT = re.compile(r"(?<=\})\s*,\s*(?=" + _EVENT_START + ")")
_LAST_EVENT = re.compile(r'(?<=\})\s*,?\s*\](?=\s*(?:,\s*"[^"\n]*"\s*:|\}?\s*\Z))')
_BETWEEN = re.compile(r"[\s,]*")
_NAME = re.compile(r'("name"\s*:\s*)"(.*?)"(?=\s*,\s*"(?:pid|tid|ts|dur|ph|cat|args|id|bp|s)"\s*:|\s*\}\s*\}\Z)', re.S)
_BARE_NUMBER = re.compile(r"(?<=[:,\[])\s*[-+]?(?:inf(?:inity)?|nan)(?=\s*[,}\]])", re.I)
_BLANK = re.compile(r'(?<=":)\s*(?=[,}])')
_ARGS = re.compile(r',\s*"args"\s*:.*', re.S)
_ID = re.compile(r'"(correlation|stream|graph id)"\s*:\s*(\d{1,18})\s*[,}]')
_TOP_LEVEL = re.compile(r'"([^"\n]+)"\s*:\s*')
_NEXT_FIELD = re.compile(r'[\s,]*"([^"\n]+)"\s*:\s*')
_VALUE_END = re.compile(r',\s*"[^"\n]+"\s*:|\}\s*(?:\{|\Z)')
_LENIENT = json.JSONDecoder(strict=False, parse_float=Decimal)


class EventStream(Generic[T]):
    """`decode` turns the bytes of a JSON array into events, and `convert` a list of dicts. Both raise ValueError."""

    def __init__(
        self, stream: Stream, info: Info, decode: Callable[[bytes], T], convert: Callable[[list[Any]], T]
    ) -> None:
        self._stream, self._info, self._decode, self._convert = stream, info, decode, convert
        self.metadata: dict[str, Any] = {}
        """The top-level fields, once every batch has been taken."""
        self._offset = 0
        self._repaired: list[int] = []
        self._skipped: list[int] = []
        self._closed = False

    def batches(self) -> Iterator[T]:
        # Once glibc has freed a block this large, it reuses smaller ones where it would map and fault in each anew.
        bytes(16 << 20)
        blocks = self._stream.blocks()
        pending = b""
        for block in itertools.chain([self._read_opening(blocks)], blocks):
            pending += block
            if len(pending) > MAX_EVENT:
                if self._closed:  # What follows the trace is as large as another.
                    break
                raise self._too_large()
            if not self._closed and (cut := _last_boundary(pending, len(block))):
                used = yield from self._take(memoryview(pending)[:cut])
                pending = pending[used:] if self._closed else pending[cut + 1 :]
        if not self._closed:
            used = yield from self._one_by_one(pending, at_end=True)
            self._offset += used
            pending = pending[used:]
        self._read_closing(pending)

    def _read_opening(self, blocks: Iterator[bytes]) -> bytes:
        head = b""
        for block in blocks:
            head = (head + block).removeprefix(codecs.BOM_UTF8)
            if match := _OPENING.search(head, max(0, len(head) - len(block) - 64)):
                self.metadata = _fields(head[: match.start()])
                self._offset = match.end()
                return head[match.end() :]
            if len(head) > MAX_EVENT:
                raise self._too_large()
        cause = self._stream.damage or "it has no traceEvents"
        raise FlagprofError(f"{self._stream.path} holds no events: {cause}. Copy or export the trace again.")

    def _read_closing(self, tail: bytes) -> None:
        info = self._info
        fields, rest = _closing_fields(tail) if self._closed else ({}, "")
        self.metadata |= fields
        if b'"traceEvents"' in tail:
            info.losses.append("a second trace is spliced onto the file, and was left out")
        elif '"ph"' in rest:
            info.repairs.append("the remains of another trace follow the end of this one, and were left out")
        elif rest:
            info.warnings.append("Stray bytes after the end of the trace were ignored.")
        if self._stream.damage:
            info.losses.append(self._stream.damage)
        elif not self._closed:
            info.losses.append(f"the file is cut off at about byte {self._offset:,}")
        if self._skipped:
            info.losses.append(f"{len(self._skipped)} unreadable event(s) were skipped, {_places(self._skipped)}")
        if self._repaired:
            info.repairs.append(f"{len(self._repaired)} invalid event(s) were repaired, {_places(self._repaired)}")

    def _take(self, data: memoryview) -> Generator[T, None, int]:
        """Yield the events of `data`, which ends at the end of one, and return how many bytes they took."""
        try:
            batch = self._decode(b"".join((b"[", data, b"]")))
        except (ValueError, RecursionError):
            used = yield from self._one_by_one(bytes(data), at_end=False)
        else:
            used = len(data)
            yield batch
        self._offset += used + 1
        return used

    def _one_by_one(self, data: bytes, at_end: bool) -> Generator[T, None, int]:
        text = data.decode("latin-1")  # One character a byte keeps offsets true.
        found: list[tuple[int, Any]] = []
        position = 0
        while (position := _skip(text, position)) < len(text):
            if text[position] == "]":
                self._closed = True
                position += 1
                break
            event, end = self._one(text, position, at_end)
            if event is not None:
                found.append((self._offset + position, event))
            position = end
        try:
            batches = [self._convert([event for _, event in found])]
        except ValueError:
            batches = []
            for offset, event in found:
                try:
                    batches.append(self._convert([event]))
                except ValueError:
                    self._note(self._skipped, offset)
        yield from batches
        return position

    def _one(self, text: str, start: int, at_end: bool) -> tuple[Any, int]:
        """The event that begins at `start`, or None, and where it ends."""
        following = _NEXT_EVENT.search(text, start + 1)
        limit = following.start() if following else len(text)
        for stop in dict.fromkeys((limit, min(len(text), limit + 65536))):  # A name may look like a boundary.
            try:
                event, size = _LENIENT.raw_decode(text[start:stop])
            except (ValueError, RecursionError, ArithmeticError):
                continue
            raw = text[start : start + size]
            if isinstance(event, dict):
                if not (raw.isascii() and _is_plain(event.get("name"))):
                    event = self._as_utf8(raw, start)
                return event, start + size
        if closing := _LAST_EVENT.search(text, start, limit):
            limit = closing.start()
        elif at_end and not following:
            return None, len(text)  # Cut off in mid-event, which is reported as the cut.
        event = _repair(text[start:limit].encode("latin-1").decode(errors="replace"))
        self._note(self._skipped if event is None else self._repaired, self._offset + start)
        return event, max(limit, start + 1)

    def _as_utf8(self, raw: str, start: int) -> Any:
        data = raw.encode("latin-1")
        try:
            json.loads(data.decode())
        except ValueError:
            self._note(self._repaired, self._offset + start)
        return _LENIENT.decode(data.decode(errors="replace"))

    def _note(self, offsets: list[int], offset: int) -> None:
        offsets.append(offset)
        if len(self._skipped) > MAX_DAMAGED:
            raise FlagprofError(f"{self._stream.path} has over {MAX_DAMAGED:,} unreadable events. Export it again.")

    def _too_large(self) -> FlagprofError:
        return FlagprofError(
            f"{self._stream.path} has over {MAX_EVENT >> 20} MiB with no event in it, which no trace has. "
            "Check that it is the right file."
        )


def _last_boundary(data: bytes, fresh: int) -> int | None:
    """The position of a comma between two events, near the end."""
    for reach in (1 << 14, fresh + 256):
        if found := list(_BOUNDARY.finditer(data, max(0, len(data) - reach))):
            return found[-1].start(1)
    return None


def _skip(text: str, position: int) -> int:
    match = _BETWEEN.match(text, position)
    return match.end() if match else position


def _is_plain(name: object) -> bool:
    return not isinstance(name, str) or name.isprintable()


def _repair(text: str) -> Any:
    """Mend what exporters are known to write: unescaped names, bare `inf`, blank values, and broken arguments."""
    if len(re.findall(r'"ph"\s*:', text)) != 1:
        return None  # The remains of several events, which cannot be told apart.
    named = _NAME.sub(lambda match: match[1] + json.dumps(match[2]), text, count=1)
    ids = json.dumps({key: int(value) for key, value in _ID.findall(text)})
    candidates = [_BLANK.sub("null", _BARE_NUMBER.sub("null", each)) for each in (text, named)]
    if '"ts"' in _ARGS.sub("", named) and ("correlation" in ids or re.search(r'"(cpu_op|\w+_function)"', named)):
        candidates.append(_ARGS.sub(lambda _: f', "args": {ids}}}', named))
    for candidate in candidates:
        try:
            return _LENIENT.decode(candidate)
        except (ValueError, RecursionError, ArithmeticError):
            continue
    return None


def _fields(data: bytes) -> dict[str, Any]:
    """The readable top-level fields in a piece of the outer object."""
    text = data.decode(errors="replace")
    fields = {}
    position = failures = 0
    while failures < 100 and (match := _TOP_LEVEL.search(text, position)):
        try:
            fields[match[1]], position = _LENIENT.raw_decode(text, match.end())
        except (ValueError, RecursionError, ArithmeticError):
            position = match.end()
            failures += 1
    return fields


def _closing_fields(data: bytes) -> tuple[dict[str, Any], str]:
    """The top-level fields after the events, and whatever follows the end of the trace."""
    text = data.decode(errors="replace")
    fields = {}
    position = failures = 0
    while failures < 100 and (match := _NEXT_FIELD.match(text, position)):
        try:
            fields[match[1]], position = _LENIENT.raw_decode(text, match.end())
        except (ValueError, RecursionError, ArithmeticError):
            value_end = _VALUE_END.search(text, match.end())
            position = value_end.start() if value_end else len(text)
            failures += 1
    return fields, text[position:].strip(" \t\r\n\0,}")


def _places(offsets: list[int]) -> str:
    return "at byte " + ", ".join(map(str, offsets[:5])) + (", ..." if len(offsets) > 5 else "")
