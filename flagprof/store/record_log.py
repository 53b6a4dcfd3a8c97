"""Read all of a rank's `steps.jsonl`, which may have millions of lines. The trainer does not import this."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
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
    capture: None = None
    """A captured step's line does not fit, and so becomes a `StepRecord`."""
    inside_ns: dict[str, _Number] | None = None
    before_ns: dict[str, _Number] | None = None
    forward_cpu_ns: _Number | None = None
    gc_ns: _Number | None = None


class _DeviceLine(msgspec.Struct, tag_field="record", tag="device", gc=False):
    step: _Number
    backlog_ns: _Number
    inside_ns: dict[str, _Number] | None = None
    peak_bytes: _Number | None = None


_decode_watched_line = msgspec.json.Decoder(_StepLine | _DeviceLine).decode


@dataclass
class RecordLog:
    records: list[Record] = field(default_factory=list)
    """All but those of the GPU's times, and of steps outside a capture."""
    timed: TimedSteps | None = None
    """Every step that finished. None where `records` has all that there is."""
    is_damaged: bool = False
    """The file is missing, or a crash or a full disk has left lines unreadable."""


def read_log(path: Path, workers: Workers) -> RecordLog:
    whole = _Piece()
    try:
        starts = range(0, path.stat().st_size, _PIECE_BYTES)
        if len(starts) <= 1:
            whole = _read_piece(path, 0)
        else:
            for piece in workers.map(partial(_read_piece, path), starts, "Reading"):
                whole.extend(piece)
    except OSError:
        whole.is_damaged = True
    timed = TimedSteps.of_records(whole.host.build(), whole.device.build()) if whole.is_watched else None
    return RecordLog(whole.records, timed, whole.is_damaged)


def _read_piece(path: Path, start: int) -> _Piece:
    """The lines that begin in the `_PIECE_BYTES` from `start`."""
    with open(path, "rb") as file:
        if start:
            file.seek(start - 1)
            file.readline()
        text = file.read(max(start + _PIECE_BYTES - file.tell(), 0))
        if text and not text.endswith(b"\n"):
            text += file.readline()
    lines = text.splitlines()
    piece = _Piece()
    for first in range(0, len(lines), _LINES_AT_ONCE):
        piece.add(lines[first : first + _LINES_AT_ONCE])
    return piece


class _Piece:
    def __init__(self) -> None:
        self.host = ColumnsBuilder(StepColumns)
        self.device = ColumnsBuilder(DeviceColumns)
        self.records: list[Record] = []
        self.is_watched = False
        self.is_damaged = False

    def add(self, lines: list[bytes]) -> None:
        """A watched step's lines take a short cut. `decode_lines` judges all others, the damaged ones too."""
        decoded: list[_StepLine | _DeviceLine | Record] = []
        kept_before = len(self.records)
        for line in lines:
            try:
                decoded.append(_decode_watched_line(line))
            except (ValueError, RecursionError):
                records, damaged = decode_lines([line])
                self.is_damaged |= damaged > 0
                self.records += filter(_is_kept, records)
                decoded += records
        self.is_watched |= len(decoded) > len(self.records) - kept_before
        self.host.add([each for each in decoded if type(each) in (_StepLine, StepRecord)])
        self.device.add([each for each in decoded if type(each) in (_DeviceLine, DeviceRecord)])

    def extend(self, later: _Piece) -> None:
        self.host.extend(later.host)
        self.device.extend(later.device)
        self.records += later.records
        self.is_watched |= later.is_watched
        self.is_damaged |= later.is_damaged


def _is_kept(record: Record) -> bool:
    if isinstance(record, StepRecord):
        return record.capture is not None
    return not isinstance(record, DeviceRecord)
