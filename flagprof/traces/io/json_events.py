"""Stream the events of a Chrome-style JSON trace in bounded memory, and salvage what is damaged.

Whole runs of events go through a typed decoder at once. Only where that fails are events taken one at a time.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Generic, NamedTuple, TypeVar

from flagprof.errors import FlagprofError
from flagprof.model.events import Info
from flagprof.traces.io import second_core
from flagprof.traces.io.json_repair import (
    DECODE_ERRORS,
    LENIENT,
    fields_after_events,
    fields_before_events,
    repair_event,
)
from flagprof.traces.io.json_text import MAX_ITEM, OVERLAP, JsonText, comma_before, first_character
from flagprof.traces.io.stream import Stream

MAX_DAMAGED = 100_000

Batch = TypeVar("Batch")

_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')
_EVENT_START = r'\{\s*"(?:ph|name|cat|pid|tid|ts|args|dur|id|bp)"\s*:'
_COMMA_BETWEEN_EVENTS = comma_before(_EVENT_START.encode())
_NEXT_EVENT = re.compile(r"(?<=\})\s*,\s*(?=" + _EVENT_START + ")")
_END_OF_EVENTS = re.compile(r'(?<=\})\s*,?\s*\](?=\s*(?:,\s*"[^"\n]*"\s*:|\}?\s*\Z))')
_NO_SEPARATOR = re.compile(r"[^\s,]")
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
"""What `surrogateescape` makes of a byte that is not UTF-8."""

_LOOKAHEAD = 1 << 16
"""How far an event may go on after something in it that looks like its end."""
_PLACES_SHOWN = 5


class _State(Enum):
    SOUND = auto()
    REPAIRED = auto()
    UNREADABLE = auto()
    CUT_OFF = auto()


class _Salvaged(NamedTuple):
    state: _State
    event: Any
    """None where it is unreadable or cut off."""
    end: int


@dataclass
class _Places:
    """How many events had one kind of damage, and the byte offsets of the first few."""

    count: int = 0
    first_offsets: list[int] = field(default_factory=list)

    def __str__(self) -> str:
        shown = [str(offset) for offset in self.first_offsets]
        if self.count > len(shown):
            shown.append("...")
        return f"at byte {', '.join(shown)}"


@dataclass(frozen=True)
class Sharing(Generic[Batch]):
    """How a reader has runs decoded on a second core."""

    decode_apart: Callable[[bytes], Any]
    """Called in a forked process. What it returns is pickled."""
    adopt: Callable[[Any], Batch | None]
    """Makes the batch from that. Where either gives None, the run is decoded as usual."""


class EventStream(Generic[Batch]):
    """`decode` turns the bytes of a JSON array into a batch, and `convert` a list of dicts. Both raise ValueError."""

    def __init__(
        self,
        stream: Stream,
        info: Info,
        decode: Callable[[bytes], Batch],
        convert: Callable[[list[Any]], Batch],
        sharing: Sharing[Batch] | None = None,
    ) -> None:
        self._stream = stream
        self._info = info
        self._decode = decode
        self._convert = convert
        self._sharing = sharing
        self.metadata: dict[str, Any] = {}
        """The top-level fields. They are complete once every batch has been taken."""
        self._offset = 0
        """Where in the file the next run of events begins."""
        self._repaired = _Places()
        self._skipped = _Places()
        self._is_closed = False
        """Whether the bracket that ends the events has been met."""

    def batches(self) -> Iterator[Batch]:
        text = JsonText(self._stream)
        self._read_opening(text)
        self._offset = text.offset
        tail = bytearray()  # What follows the events.
        for run, batch in self._with_shared_batches(_runs(text)):
            if not self._is_closed:
                tail += yield from self._take_run(run, batch)
                continue
            tail += _items_of(run) + b","
            if len(tail) > MAX_ITEM:  # It is as large as another trace.
                break
        if self._is_closed:
            tail += text.pending
        elif text.is_too_large:
            raise self._too_large()
        else:
            used = yield from self._take_one_by_one(text.pending, is_last_run=True)
            self._offset += used
            tail += text.pending[used:]
        self._read_closing(bytes(tail))
        self._report_damage()

    def _read_opening(self, text: JsonText) -> None:
        """Read up to the bracket that opens the events."""
        while text.read_block():
            head = text.pending
            if first_character(head[:_LOOKAHEAD]) == "[":  # A bare array, with no metadata.
                text.drop(head.index(b"[") + 1)
                return
            if key := _EVENTS_KEY.search(head, max(0, len(head) - text.new_bytes - OVERLAP)):
                self.metadata = fields_before_events(head[: key.start()].decode(errors="replace"))
                text.drop(key.end())
                return
            if text.is_too_large:
                raise self._too_large()
        cause = self._stream.damage or "it has no traceEvents"
        raise FlagprofError(f"{self._stream.path} holds no events: {cause}. Copy or export the trace again.")

    def _read_closing(self, tail: bytes) -> None:
        rest = ""
        if self._is_closed:
            fields, rest = fields_after_events(tail.decode(errors="replace"))
            self.metadata |= fields
        if b'"traceEvents"' in tail:
            self._info.losses.append("a second trace is spliced onto the file, and was left out")
        elif '"ph"' in rest:
            self._info.repairs.append("the remains of another trace follow the end of this one, and were left out")
        elif rest:
            self._info.warnings.append("Stray bytes after the end of the trace were ignored.")

    def _report_damage(self) -> None:
        info = self._info
        if self._stream.damage:
            info.losses.append(self._stream.damage)
        elif not self._is_closed:
            info.losses.append(f"the file is cut off at about byte {self._offset:,}")
        if self._skipped.count:
            info.losses.append(f"{self._skipped.count} unreadable event(s) were skipped, {self._skipped}")
        if self._repaired.count:
            info.repairs.append(f"{self._repaired.count} invalid event(s) were repaired, {self._repaired}")

    def _with_shared_batches(self, runs: Iterator[bytes]) -> Iterator[tuple[bytes, Batch | None]]:
        """Each run, with its batch if the second core has made it."""
        if self._sharing is None:
            yield from ((run, None) for run in runs)
            return
        for run, result in second_core.shared(self._sharing.decode_apart, runs):
            is_wanted = result is not None and not self._is_closed
            yield run, self._sharing.adopt(result) if is_wanted else None

    def _take_run(self, run: bytes, batch: Batch | None) -> Generator[Batch, None, bytes]:
        """Yield its events. Where they end in it, return what follows them."""
        try:
            if batch is None:
                batch = self._decode(run)
        except (ValueError, RecursionError):
            items = _items_of(run)
            used = yield from self._take_one_by_one(items, is_last_run=False)
            if self._is_closed:
                return items[used:] + b","
        else:
            yield batch
        self._offset += len(run) - len(b"[]") + len(b",")
        return b""

    def _take_one_by_one(self, data: bytes, is_last_run: bool) -> Generator[Batch, None, int]:
        """Yield the events that can be salvaged from `data`, and return how many bytes they took."""
        text = data.decode(errors="surrogateescape")  # It loses nothing, so byte offsets can be worked out.
        events: dict[int, Any] = {}  # By their positions in the text.
        position = 0
        while (position := _skip_separators(text, position)) < len(text):
            if text[position] == "]":
                self._is_closed = True
                position += 1
                break
            state, event, end = _salvage(text, position, is_last_run)
            if state is _State.REPAIRED:
                self._note(self._repaired, text, position)
            elif state is _State.UNREADABLE:
                self._note(self._skipped, text, position)
            if event is not None:
                events[position] = event
            position = end
        yield from self._convert_all(events, text)
        return _size_in_bytes(text[:position])

    def _convert_all(self, events: dict[int, Any], text: str) -> list[Batch]:
        """One batch where that works. Else each event is a batch, so that a bad one costs only itself."""
        try:
            return [self._convert(list(events.values()))]
        except ValueError:
            batches = []
        for position, event in events.items():
            try:
                batches.append(self._convert([event]))
            except ValueError:
                self._note(self._skipped, text, position)
        return batches

    def _note(self, places: _Places, text: str, position: int) -> None:
        places.count += 1
        if places.count <= _PLACES_SHOWN:
            places.first_offsets.append(self._offset + _size_in_bytes(text[:position]))
        if self._skipped.count > MAX_DAMAGED:
            raise FlagprofError(f"{self._stream.path} has over {MAX_DAMAGED:,} unreadable events. Export it again.")

    def _too_large(self) -> FlagprofError:
        return FlagprofError(
            f"{self._stream.path} has over {MAX_ITEM >> 20} MiB with no event in it, which no trace has. "
            "Check that it is the right file."
        )


def _runs(text: JsonText) -> Iterator[bytes]:
    """Arrays of events. The last events stay pending, since no comma follows them."""
    while not text.is_too_large:
        if comma := text.last_comma(_COMMA_BETWEEN_EVENTS):
            run = text.run_until(comma)
            text.drop(comma + len(b","))
            yield run
        if not text.read_block():
            return


def _items_of(run: bytes) -> bytes:
    return run[len(b"[") : -len(b"]")]


def _skip_separators(text: str, position: int) -> int:
    match = _NO_SEPARATOR.search(text, position)
    return match.start() if match else len(text)


def _size_in_bytes(text: str) -> int:
    return len(text.encode(errors="surrogateescape"))


def _salvage(text: str, start: int, is_last_run: bool) -> _Salvaged:
    """The event that begins at `start`."""
    following = _NEXT_EVENT.search(text, start + 1)
    end = following.start() if following else len(text)
    # A name may look like the boundary between two events, so a longer piece is tried too.
    if whole := _decode_event(text, start, end) or _decode_event(text, start, end + _LOOKAHEAD):
        return whole
    if closing := _END_OF_EVENTS.search(text, start, end):
        end = closing.start()
    elif is_last_run and not following:
        return _Salvaged(_State.CUT_OFF, None, len(text))
    event = repair_event(_STRAY_BYTE.sub("\ufffd", text[start:end]))
    state = _State.UNREADABLE if event is None else _State.REPAIRED
    return _Salvaged(state, event, max(end, start + 1))


def _decode_event(text: str, start: int, limit: int) -> _Salvaged | None:
    """The object that begins at `start` and ends before `limit`, if its structure is sound."""
    try:
        event, size = LENIENT.raw_decode(text[start:limit])
    except DECODE_ERRORS:
        return None
    if not isinstance(event, dict):
        return None
    end = start + size
    source = text[start:end]
    if source.isascii() and str(event.get("name")).isprintable():
        return _Salvaged(_State.SOUND, event, end)
    if _STRAY_BYTE.search(source):
        return _Salvaged(_State.REPAIRED, LENIENT.decode(_STRAY_BYTE.sub("\ufffd", source)), end)
    try:
        json.loads(source)
    except ValueError:  # It has control characters that are not escaped.
        return _Salvaged(_State.REPAIRED, event, end)
    return _Salvaged(_State.SOUND, event, end)
