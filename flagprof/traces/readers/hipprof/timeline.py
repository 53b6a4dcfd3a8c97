"""hipprof's JSON timeline: whole, grouped by stream, or in numbered segments."""

from __future__ import annotations

import functools
import re
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from flagprof.model.events import Trace
from flagprof.traces.io.json_events import EventStream
from flagprof.traces.io.stream import Stream
from flagprof.traces.problems import no_data
from flagprof.traces.readers.hipprof.builder import RCCL_CALLS, RCCL_KERNELS, Builder
from flagprof.traces.readers.rocm.refusals import LEGACY_TIMELINE

_TABLE_OF = {"HIPOPS": "kernels", "HIP": "calls", "HIPCOPY": "copies", "RCCL": RCCL_CALLS, "RCCLOPS": RCCL_KERNELS}
_SIGN = re.compile(rb'"BeginNs"\s*:|"\[\d+\] [^"]* IP:[^" ]* pid:\d+"')
_HOST = re.compile(r" IP:(\S*) pid:\d+")
_SEGMENT = re.compile(r"(.*)_(\d{1,6})(\.json(?:\.gz)?)")
_TIMED = re.compile(rb'"ts"\s*:\s*(-?\d{1,18}(?:\.\d{1,9})?)[^{}]*\{[^{}]*?"BeginNs"\s*:\s*"?(\d{1,19})([^{}]*)')
_PID, _INDEX = (re.compile(rb'"%b"\s*:\s*(\d+)' % key) for key in (b"pid", b"(?:index|_Index)"))


class _Args(msgspec.Struct, gc=False):
    start: int | None = msgspec.field(default=None, name="BeginNs")
    end: int | None = msgspec.field(default=None, name="EndNs")
    pid: int = 0
    tid: int = 0
    index: int | None = None
    queue: int | str = msgspec.field(default=0, name="queueId")
    name: int | str | None = None
    message: str | None = None
    first: int | None = msgspec.field(default=None, name="BeginIndex")
    last: int | None = msgspec.field(default=None, name="EndIndex")


class _Event(msgspec.Struct, gc=False):
    ph: str
    cat: str = ""
    name: str = ""
    pid: int | str | None = None
    args: _Args = msgspec.field(default_factory=_Args)


class _Opening(NamedTuple):
    """What a file's first event tells."""

    origin_ns: int
    pid: list[bytes]
    link: list[bytes]


_DECODER = msgspec.json.Decoder(list[_Event], strict=False)  # The times are strings.


def recognises(path: Path, head: bytes) -> bool:
    return b'"traceEvents"' in head and _SIGN.search(head) is not None and not LEGACY_TIMELINE.search(head)


def origin_ns(path: Path) -> int | None:
    """The instant from which `ts` counts, which all exports of one database share."""
    opening = _opening(path)
    return opening.origin_ns if opening else None


def is_same_instant(one_ns: int, other_ns: int) -> bool:
    return abs(one_ns - other_ns) < 1000


def members(path: Path) -> list[Path]:
    """All segments. Separate runs may be named run_1 and run_2 as well, so the content decides."""
    if not (match := _SEGMENT.fullmatch(path.name)):
        return [path]
    own = _opening(path)
    numbered = {int(match[2]): path}
    alike = [
        (other, int(found[2]))
        for other in sorted(path.parent.iterdir())
        if (found := _SEGMENT.fullmatch(other.name)) and found[1] == match[1]
    ]
    for other, number in alike:
        if other.is_file():
            its = _opening(other)
            if own is None or its is None:  # A damaged segment, or one with nothing but arrows.
                head = Stream(other).head()
                same = not head.strip() or b'"DataFlow"' in head or recognises(other, head)
                same &= number <= len(alike) + 1  # Else it is a pid.
            else:
                same = abs(own.origin_ns - its.origin_ns) < 1000 or (own.pid == its.pid and own.link != its.link)
            if same:
                numbered.setdefault(number, other)
    return [numbered[number] for number in sorted(numbered)]


def read(path: Path) -> Trace:
    builder = Builder()
    info = builder.info
    files = members(path)
    hosts: dict[object, str] = {}
    seen = 0
    for file in files:
        if not Stream(file).head().strip():
            info.losses.append(f"segment {file.name} is empty")
            continue
        for batch in EventStream(Stream(file), info, _DECODER.decode, _convert).batches():
            seen += _add(builder, batch, hosts)
    numbers = [int(match[2]) for file in files if (match := _SEGMENT.fullmatch(file.name))]
    if len(numbers) > 1 and (absent := numbers[-1] - min(numbers[0], 1) + 1 - len(numbers)):
        info.losses.append(f"{absent} of the timeline's numbered segments are missing")
    trace = builder.trace()
    builder.finish(trace)
    if not seen or (trace.is_empty and info.losses):
        raise no_data(path, info, "it has no events, so nothing ran while tracing was on", "Record it again")
    return trace


def _convert(items: list[Any]) -> list[_Event]:
    try:
        return _DECODER.decode(msgspec.json.encode(items))
    except (RecursionError, OverflowError) as error:
        raise ValueError(error) from None


def _add(builder: Builder, batch: list[_Event], hosts: dict[object, str]) -> int:
    """Returns how many events there were, of any category. An event's own `pid` is the number of its lane."""
    seen = 0
    for event in batch:
        args = event.args
        if event.ph == "M" and (match := _HOST.search(str(args.name))):
            hosts[event.pid] = match[1]
        if event.ph != "X":
            continue
        seen += 1
        table = _TABLE_OF.get(event.cat)
        if not table and event.cat != "HIPTX":
            reason = f"it has {event.cat[:40]} events, which flagprof does not read"
            if event.cat.endswith("OPS") and reason not in builder.info.unread:
                builder.info.unread.append(reason)
            continue
        # A lane that no segment names is on the first host, which is usually the only one.
        process = builder.processes[hosts.get(event.pid) or next(iter(hosts.values()), ""), args.pid]
        if table is None:
            builder.marker(args.start, args.end, args.message or event.name, process, args.tid, args.first, args.last)
        elif table in ("calls", RCCL_CALLS):
            builder.add(table, args.start, args.end, event.name, process, args.tid, args.index)
        else:
            queue = int(args.queue) if str(args.queue).isdecimal() else 0
            builder.add(table, args.start, args.end, event.name or args.name, process, queue, args.index)
    return seen


def _opening(path: Path) -> _Opening | None:
    state = path.stat()
    return _cached_opening(path, (state.st_ino, state.st_size, state.st_ctime_ns))


@functools.lru_cache(4096)
def _cached_opening(path: Path, state: object) -> _Opening | None:
    """Each of hundreds of segments is compared with all the others."""
    if not (match := _TIMED.search(Stream(path).head())):
        return None
    origin = int(match[2]) - round(Decimal(match[1].decode()) * 1000)
    return _Opening(origin, _PID.findall(match[3]), _INDEX.findall(match[3]))
