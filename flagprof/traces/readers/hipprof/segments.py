"""Which of hipprof's JSON files are segments of one timeline, as told by their names and their first events."""

from __future__ import annotations

import functools
import re
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from flagprof.traces.io.compression import ANY_ENDING
from flagprof.traces.io.stream import Stream
from flagprof.traces.readers.hipprof import is_timeline

_SEGMENT = re.compile(r"(?P<stem>.*)_(?P<number>\d{1,6})\.json" + ANY_ENDING)
_TIMED_EVENT = re.compile(
    rb'"ts"\s*:\s*(?P<ts>-?\d{1,18}(?:\.\d{1,9})?)[^{}]*\{[^{}]*?'
    rb'"BeginNs"\s*:\s*"?(?P<begin_ns>\d{1,19})(?P<other_args>[^{}]*)'
)
_PID = re.compile(rb'"pid"\s*:\s*(\d+)')
_INDEX = re.compile(rb'"(?:index|_Index)"\s*:\s*(\d+)')
_SAME_INSTANT_NS = 1000
"""`ts` is in microseconds, and may have been rounded."""


class _FirstEvent(NamedTuple):
    origin_ns: int
    pid: list[bytes]
    link: list[bytes]


def origin_ns(path: Path) -> int | None:
    """The instant from which `ts` counts, which all exports of one database share."""
    first = _first_event(path)
    return first.origin_ns if first else None


def is_same_instant(one_ns: int, other_ns: int) -> bool:
    return abs(one_ns - other_ns) < _SAME_INSTANT_NS


def segments_of(path: Path) -> list[Path]:
    """All segments, in order. Separate runs may be named run_1 and run_2 as well, so the content decides."""
    own_name = _SEGMENT.fullmatch(path.name)
    if not own_name:
        return [path]
    own_first = _first_event(path)
    namesakes = _numbered_files(path.parent, own_name["stem"])
    segments = {int(own_name["number"]): path}
    for other, number in namesakes.items():
        if not other.is_file():
            continue
        other_first = _first_event(other)
        if own_first and other_first:
            belongs = _are_of_one_timeline(own_first, other_first)
        else:  # One of them is damaged, or holds nothing but arrows.
            is_pid = number > len(namesakes) + 1
            belongs = not is_pid and _may_be_a_segment(other)
        if belongs:
            segments.setdefault(number, other)
    return [segments[number] for number in sorted(segments)]


def count_missing(segments: list[Path]) -> int:
    """How many numbers are skipped, up to the last one. They may begin at 0 or at 1."""
    matches = [_SEGMENT.fullmatch(segment.name) for segment in segments]
    numbers = [int(match["number"]) for match in matches if match]
    if len(numbers) < 2:
        return 0
    expected = range(min(numbers[0], 1), numbers[-1] + 1)
    return len(expected) - len(numbers)


def _numbered_files(folder: Path, stem: str) -> dict[Path, int]:
    numbers = {}
    for path in sorted(folder.iterdir()):
        match = _SEGMENT.fullmatch(path.name)
        if match and match["stem"] == stem:
            numbers[path] = int(match["number"])
    return numbers


def _are_of_one_timeline(one: _FirstEvent, other: _FirstEvent) -> bool:
    is_same_process_elsewhere = one.pid == other.pid and one.link != other.link
    return is_same_instant(one.origin_ns, other.origin_ns) or is_same_process_elsewhere


def _may_be_a_segment(path: Path) -> bool:
    head = Stream(path).head()
    return not head.strip() or b'"DataFlow"' in head or is_timeline(path, head)


def _first_event(path: Path) -> _FirstEvent | None:
    status = path.stat()
    return _cached_first_event(path, (status.st_ino, status.st_size, status.st_ctime_ns))


@functools.lru_cache(4096)
def _cached_first_event(path: Path, file_state: object) -> _FirstEvent | None:
    """Each of hundreds of segments is compared with all the others. `file_state` is only part of the cache's key."""
    event = _TIMED_EVENT.search(Stream(path).head())
    if not event:
        return None
    since_origin_ns = round(Decimal(event["ts"].decode()) * 1000)
    args = event["other_args"]
    return _FirstEvent(int(event["begin_ns"]) - since_origin_ns, _PID.findall(args), _INDEX.findall(args))
