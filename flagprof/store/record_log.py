"""Read all of a rank's `steps.jsonl`, which may have millions of lines. The trainer does not import this."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Annotated

import msgspec

from flagprof.model.record_columns import ColumnsBuilder, DeviceColumns, StepColumns
from flagprof.model.records import DeviceRecord, Record, StepRecord
from flagprof.model.watched import TimedSteps
from flagprof.model.workers import Workers
from flagprof.store.records import LARGEST_NUMBER, decode_lines

_PIECE_BYTES = 4 << 20
"""What a worker reads at a time."""
_LINES_AT_ONCE = 500
"""Few enough for their objects to stay in the processor's cache."""
_Number = Annotated[int, msgspec.Meta(ge=-LARGEST_NUMBER, le=LARGEST_NUMBER)]


class _StepLine(msgspec.Struct, tag_field="record", tag="step", gc=False):
    step: _Number
    start_ns: _Number
    host_ns: _Number
    boot_ns: _Number | None = None
    capture: str | None = None
    inside_ns: dict[str, _Number] | None = None
    before_ns: dict[str, _Number] | None = None
    forward_cpu_ns: _Number | None = None
    gc_ns: _Number | None = None


class _DeviceLine(msgspec.Struct, tag_field="record", tag="device", gc=False):
    step: _Number
    backlog_ns: _Number
    inside_ns: dict[str, _Number] | None = None
    peak_bytes: _Number | None = None


_decode_frequent_line = msgspec.json.Decoder(_StepLine | _DeviceLine).decode
_fields_of_step = attrgetter(*StepRecord._fields)


@dataclass
class RecordLog:
    records: list[Record] = field(default_factory=list)
    """All but those of the GPU's times, and of steps outside a capture."""
    timed: TimedSteps | None = None
    """Every step that finished. None where `records` has all that there is."""
    is_damaged: bool = False
    """The file is missing, or a crash or a full disk has left lines unreadable."""


def read_log(path: Path, workers: Workers) -> RecordLog:
    try:
        starts = range(0, path.stat().st_size, _PIECE_BYTES)
        if len(starts) > 1:
            whole = _Piece()
            for piece in workers.map(partial(_read_piece, path), starts, "Reading"):
                whole.extend(piece)
            return whole.log()
        batch = _Batch(_lines_from(path, 0))
    except OSError:
        return RecordLog(is_damaged=True)
    if not batch.is_watched:
        return RecordLog(batch.records, None, batch.is_damaged)
    whole = _Piece()
    whole.add(batch)
    return whole.log()


def _lines_from(path: Path, start: int) -> list[bytes]:
    """Those that begin in the `_PIECE_BYTES` from `start`."""
    with open(path, "rb") as file:
        if start:
            file.seek(start - 1)
            file.readline()
        text = file.read(max(start + _PIECE_BYTES - file.tell(), 0))
        if text and not text.endswith(b"\n"):
            text += file.readline()
    return text.splitlines()


def _read_piece(path: Path, start: int) -> _Piece:
    lines = _lines_from(path, start)
    piece = _Piece()
    for first in range(0, len(lines), _LINES_AT_ONCE):
        piece.add(_Batch(lines[first : first + _LINES_AT_ONCE]))
    return piece


class _Batch:
    """Some lines as objects. The frequent kinds take a short cut. `decode_lines` judges the others, and damage."""

    def __init__(self, lines: list[bytes]) -> None:
        self.is_damaged = False
        self.records: list[Record] = []
        decoded: list[_StepLine | _DeviceLine | Record] = []
        for line in lines:
            try:
                decoded.append(_decode_frequent_line(line))
            except (ValueError, RecursionError):
                records, damaged = decode_lines([line])
                self.is_damaged |= damaged > 0
                self.records += [each for each in records if not isinstance(each, (StepRecord, DeviceRecord))]
                decoded += records
        self.steps = [each for each in decoded if isinstance(each, (_StepLine, StepRecord))]
        self.devices = [each for each in decoded if type(each) in (_DeviceLine, DeviceRecord)]
        captured = [StepRecord(*_fields_of_step(each)) for each in self.steps if each.capture is not None]
        self.records += captured
        self.is_watched = len(captured) < len(self.steps) + len(self.devices)


class _Piece:
    """Any number of lines, with their steps as columns."""

    def __init__(self) -> None:
        self._host = ColumnsBuilder(StepColumns)
        self._device = ColumnsBuilder(DeviceColumns)
        self._records: list[Record] = []
        self._is_damaged = False

    def add(self, batch: _Batch) -> None:
        self._host.add(batch.steps)
        self._device.add(batch.devices)
        self._records += batch.records
        self._is_damaged |= batch.is_damaged

    def extend(self, later: _Piece) -> None:
        self._host.extend(later._host)
        self._device.extend(later._device)
        self._records += later._records
        self._is_damaged |= later._is_damaged

    def log(self) -> RecordLog:
        timed = TimedSteps.of_records(self._host.build(), self._device.build())
        return RecordLog(self._records, timed, self._is_damaged)
