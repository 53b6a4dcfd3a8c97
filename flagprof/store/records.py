"""The lines of `steps.jsonl`, and the request files, of a run directory of format 1. Standard library only."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any, TypedDict

from flagprof.model.records import (
    CountsRecord,
    DeviceRecord,
    Record,
    Request,
    ResumedRecord,
    SkippedRecord,
    StallRecord,
    StepRecord,
    TriggerRecord,
)

COUNTS_LINE_START = b'{"record": "counts"'
LARGEST_NUMBER = 2**63 - 1
_ENCODER = json.JSONEncoder(check_circular=False)


class RecordV1(TypedDict):
    """What every line has. A `skipped` line has no more."""

    record: str
    step: int


class StepV1(RecordV1, total=False):
    start_ns: int
    boot_ns: int | None
    host_ns: int
    capture: str
    inside_ns: dict[str, int]
    before_ns: dict[str, int]
    forward_cpu_ns: int
    gc_ns: int


class DeviceV1(RecordV1):
    inside_ns: dict[str, int]
    backlog_ns: int
    peak_bytes: int | None


class StallV1(RecordV1):
    age_ns: int
    activity: str | None


class ResumedV1(RecordV1):
    age_ns: int


class CountsV1(RecordV1):
    capture: str | None
    kernels: int | None
    kernel_ns: int | None
    operators: int | None
    wall_ns: int | None
    completeness: str | None


class TriggerV1(RecordV1):
    request: str
    start: int
    end: int
    accepted: bool


class RequestV1(TypedDict):
    request: str
    start: int
    end: int


def to_stored(record: Record) -> RecordV1:
    if isinstance(record, StepRecord):
        return _stored_step(record)
    if isinstance(record, DeviceRecord):
        return DeviceV1(
            record="device",
            step=record.step,
            inside_ns=record.inside_ns,
            backlog_ns=record.backlog_ns,
            peak_bytes=record.peak_bytes,
        )
    if isinstance(record, StallRecord):
        return StallV1(record="stalled", step=record.step, age_ns=record.age_ns, activity=record.activity)
    if isinstance(record, ResumedRecord):
        return ResumedV1(record="resumed", step=record.step, age_ns=record.age_ns)
    if isinstance(record, CountsRecord):
        return CountsV1(
            record="counts",
            step=record.step,
            capture=record.capture,
            kernels=record.kernels,
            kernel_ns=record.kernel_ns,
            operators=record.operators,
            wall_ns=record.wall_ns,
            completeness=record.completeness,
        )
    if isinstance(record, TriggerRecord):
        return TriggerV1(
            record="trigger",
            step=record.step,
            request=record.request,
            start=record.start,
            end=record.end,
            accepted=record.accepted,
        )
    return RecordV1(record="skipped", step=record.step)


def _stored_step(record: StepRecord) -> StepV1:
    stored: StepV1 = {
        "record": "step",
        "step": record.step,
        "start_ns": record.start_ns,
        "boot_ns": record.boot_ns,
        "host_ns": record.host_ns,
    }
    if record.capture:
        stored["capture"] = record.capture
    if record.inside_ns:
        stored["inside_ns"] = record.inside_ns
    if record.before_ns:
        stored["before_ns"] = record.before_ns
    if record.forward_cpu_ns is not None:
        stored["forward_cpu_ns"] = record.forward_cpu_ns
    if record.gc_ns is not None:
        stored["gc_ns"] = record.gc_ns
    return stored


def upgrade(stored: Any) -> Record | None:
    """None for a kind of record from a newer release. Raises ValueError for a damaged one."""
    if not isinstance(stored, dict) or not isinstance(stored.get("record"), str):
        raise ValueError("it is no record")
    kind = stored["record"]
    if kind == "step":
        return StepRecord(
            step=_integer(stored, "step"),
            start_ns=_integer(stored, "start_ns"),
            boot_ns=_integer_or_none(stored, "boot_ns"),
            host_ns=_integer(stored, "host_ns"),
            capture=_text_or_none(stored, "capture"),
            inside_ns=_times_or_none(stored, "inside_ns"),
            before_ns=_times_or_none(stored, "before_ns"),
            forward_cpu_ns=_integer_or_none(stored, "forward_cpu_ns"),
            gc_ns=_integer_or_none(stored, "gc_ns"),
        )
    if kind == "device":
        return DeviceRecord(
            step=_integer(stored, "step"),
            inside_ns=_times_or_none(stored, "inside_ns") or {},
            backlog_ns=_integer(stored, "backlog_ns"),
            peak_bytes=_integer_or_none(stored, "peak_bytes"),
        )
    if kind == "stalled":
        return StallRecord(_integer(stored, "step"), _integer(stored, "age_ns"), _text_or_none(stored, "activity"))
    if kind == "resumed":
        return ResumedRecord(_integer(stored, "step"), _integer(stored, "age_ns"))
    if kind == "counts":
        return CountsRecord(
            step=_integer(stored, "step"),
            capture=_text_or_none(stored, "capture"),
            kernels=_integer_or_none(stored, "kernels"),
            kernel_ns=_integer_or_none(stored, "kernel_ns"),
            operators=_integer_or_none(stored, "operators"),
            wall_ns=_integer_or_none(stored, "wall_ns"),
            completeness=_text_or_none(stored, "completeness"),
        )
    if kind == "trigger":
        return TriggerRecord(
            step=_integer(stored, "step"),
            request=str(stored.get("request")),
            start=_integer(stored, "start"),
            end=_integer(stored, "end"),
            accepted=bool(stored.get("accepted")),
        )
    if kind == "skipped":
        return SkippedRecord(_integer(stored, "step"))
    return None


def encode_lines(records: Iterable[Record]) -> bytes:
    """They are encoded as one list, which takes half the time, and that is then cut into lines."""
    listed = _ENCODER.encode([to_stored(record) for record in records])
    return (listed[1:-1].replace('}, {"record":', '}\n{"record":') + "\n").encode()


def decode_lines(lines: Iterable[bytes]) -> tuple[list[Record], int]:
    """The records, and the number of lines that are damaged."""
    records = []
    damaged = 0
    for line in lines:
        try:
            record = upgrade(json.loads(line))
        except (ValueError, RecursionError):
            damaged += 1
            continue
        if record is not None:
            records.append(record)
    return records, damaged


def encode_request(request: Request) -> bytes:
    return json.dumps(RequestV1(request=request.name, start=request.start, end=request.end)).encode()


def decode_request(data: bytes) -> Request | None:
    """None for a file that is no JSON. Raises ValueError for JSON that is no request."""
    try:
        stored = json.loads(data)
    except (ValueError, RecursionError):
        return None
    if not isinstance(stored, dict):
        raise ValueError("it is no request")
    return Request(str(stored.get("request")), _integer(stored, "start"), _integer(stored, "end"))


def _integer(stored: dict[str, Any], key: str) -> int:
    value = _integer_or_none(stored, key)
    if value is None:
        raise ValueError(f"its {key} is no whole number")
    return value


def _integer_or_none(stored: dict[str, Any], key: str) -> int | None:
    value = stored.get(key)
    return value if _is_integer(value) else None


def _is_integer(value: object) -> bool:
    return type(value) is int and abs(value) <= LARGEST_NUMBER


def _times_or_none(stored: dict[str, Any], key: str) -> dict[str, int] | None:
    value = stored.get(key)
    if value is not None and not (isinstance(value, dict) and all(map(_is_integer, value.values()))):
        raise ValueError(f"its {key} are no times")
    return value


def _text_or_none(stored: dict[str, Any], key: str) -> str | None:
    value = stored.get(key)
    return value if isinstance(value, str) else None
