"""`CAPTURE.ranges.jsonl`: the ranges of a profiler that may record none itself. Standard library only."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict

from flagprof.model.records import RangeRecord

_MAX_NUMBER = 2**62


class RangeV1(TypedDict):
    name: str
    thread: int
    start_ns: int
    end_ns: int


def path_of(folder: Path, capture: str) -> Path:
    return folder / f"{capture}.ranges.jsonl"


def append(path: Path, ranges: Iterable[RangeRecord]) -> None:
    stored = (
        RangeV1(name=each.name, thread=each.thread, start_ns=each.start_ns, end_ns=each.end_ns) for each in ranges
    )
    with open(path, "a") as file:
        file.writelines(json.dumps(each) + "\n" for each in stored)


def read(path: Path) -> tuple[list[RangeRecord], int]:
    """The ranges, and the number of lines that are damaged."""
    ranges = []
    damaged = 0
    for line in path.read_bytes().splitlines():
        try:
            ranges.append(_upgrade(json.loads(line)))
        except (ValueError, TypeError, KeyError, RecursionError):
            damaged += 1
    return ranges, damaged


def _upgrade(stored: RangeV1) -> RangeRecord:
    record = RangeRecord(stored["name"], stored["thread"], stored["start_ns"], stored["end_ns"])
    numbers = record.thread, record.start_ns, record.end_ns
    if not isinstance(record.name, str) or not all(type(each) is int and 0 <= each < _MAX_NUMBER for each in numbers):
        raise ValueError("it is no range")
    return record
