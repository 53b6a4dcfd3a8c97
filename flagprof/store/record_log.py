"""Read all of a rank's `steps.jsonl`, which may have millions of lines. The trainer does not import this."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec

from flagprof.model.record_columns import ColumnsBuilder, DeviceColumns, StepColumns
from flagprof.model.records import DeviceRecord, Record, StepRecord
from flagprof.model.watched import TimedSteps
from flagprof.store.records import LARGEST_NUMBER, decode_lines

_BATCH_BYTES = 1 << 18
_Number = Annotated[int, msgspec.Meta(ge=-LARGEST_NUMBER, le=LARGEST_NUMBER)]


class _StepLine(msgspec.Struct, tag_field="record", tag="step", gc=False):
    step: _Number
    start_ns: _Number
    host_ns: _Number
    boot_ns: _Number | None = None
    capture: None = None
    """A captured step's line does not fit, and so becomes a `StepRecord`."""
    inside_ns: dict[str, _Number] = {}
    before_ns: dict[str, _Number] = {}
    forward_cpu_ns: _Number | None = None
    gc_ns: _Number | None = None


class _DeviceLine(msgspec.Struct, tag_field="record", tag="device", gc=False):
    step: _Number
    backlog_ns: _Number
    inside_ns: dict[str, _Number] = {}
    peak_bytes: _Number | None = None


_decode_frequent_line = msgspec.json.Decoder(_StepLine | _DeviceLine).decode


@dataclass
class RecordLog:
    timed: TimedSteps
    """Every step that finished."""
    records: list[Record]
    """All but those of the GPU's times, and of steps outside a capture."""
    is_damaged: bool
    """The file is missing, or a crash or a full disk has left lines unreadable."""


def read_log(path: Path) -> RecordLog:
    reader = _Reader()
    try:
        with open(path, "rb") as file:
            while lines := file.readlines(_BATCH_BYTES):
                reader.add(lines)
    except OSError:
        reader.is_damaged = True
    timed = TimedSteps.of_records(reader.host.build(), reader.device.build())
    return RecordLog(timed, reader.records, reader.is_damaged)


class _Reader:
    def __init__(self) -> None:
        self.host = ColumnsBuilder(StepColumns)
        self.device = ColumnsBuilder(DeviceColumns)
        self.records: list[Record] = []
        self.is_damaged = False

    def add(self, lines: list[bytes]) -> None:
        """A watched step's lines take a short cut. `decode_lines` judges all others, the damaged ones too."""
        decoded: list[_StepLine | _DeviceLine | Record] = []
        for line in lines:
            try:
                decoded.append(_decode_frequent_line(line))
            except (ValueError, RecursionError):
                decoded += self._decode_other(line)
        self.host.add([each for each in decoded if isinstance(each, (_StepLine, StepRecord))])
        self.device.add([each for each in decoded if isinstance(each, (_DeviceLine, DeviceRecord))])

    def _decode_other(self, line: bytes) -> list[Record]:
        records, damaged = decode_lines(line.splitlines())
        self.is_damaged |= damaged > 0
        self.records += filter(_is_kept, records)
        return records


def _is_kept(record: Record) -> bool:
    if isinstance(record, StepRecord):
        return record.capture is not None
    return not isinstance(record, DeviceRecord)
