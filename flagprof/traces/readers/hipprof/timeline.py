"""hipprof's JSON timeline: whole, grouped by stream, or in numbered segments."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import msgspec

from flagprof.model.events import Content, Info, Trace
from flagprof.traces.io.json_events import EventStream
from flagprof.traces.io.stream import Stream
from flagprof.traces.problems import no_data
from flagprof.traces.readers.hipprof import segments
from flagprof.traces.readers.hipprof.builder import RCCL_CALLS, RCCL_KERNELS, Builder

_CALL_TABLES = {"HIP": Content.CALLS, "RCCL": RCCL_CALLS}
_GPU_TABLES = {"HIPOPS": Content.KERNELS, "HIPCOPY": Content.COPIES, "RCCLOPS": RCCL_KERNELS}
_MARKER = "HIPTX"
_HOST_IN_LANE_NAME = re.compile(r" IP:(\S*) pid:\d+")


class _Args(msgspec.Struct, gc=False):
    start: int | None = msgspec.field(default=None, name="BeginNs")
    end: int | None = msgspec.field(default=None, name="EndNs")
    pid: int = 0
    tid: int = 0
    index: int | None = None
    queue: int | str = msgspec.field(default=0, name="queueId")
    device: int | str | None = msgspec.field(default=None, name="devId")
    name: int | str | None = None
    message: str | None = None
    first: int | None = msgspec.field(default=None, name="BeginIndex")
    last: int | None = msgspec.field(default=None, name="EndIndex")


class _Event(msgspec.Struct, gc=False):
    ph: str
    cat: str = ""
    name: str = ""
    pid: int | str | None = None
    """The number of its lane. The process is in `args`."""
    args: _Args = msgspec.field(default_factory=_Args)


_DECODER = msgspec.json.Decoder(list[_Event], strict=False)  # The times are strings.


def members(path: Path) -> list[Path]:
    return segments.segments_of(path)


def read(path: Path) -> Trace:
    builder = Builder()
    info = builder.info
    files = members(path)
    reader = _EventReader(builder)
    for file in files:
        if not Stream(file).head().strip():
            info.losses.append(f"segment {file.name} is empty")
            continue
        for batch in EventStream(Stream(file), info, _DECODER.decode, _convert).batches():
            reader.add(batch)
    if missing := segments.count_missing(files):
        info.losses.append(f"{missing} of the timeline's numbered segments are missing")
    trace = builder.trace()
    builder.finish(trace)
    if not reader.has_seen_events or (trace.is_empty and info.losses):
        raise no_data(path, info, "it has no events, so nothing ran while tracing was on", "Record it again")
    return trace


def _convert(items: list[Any]) -> list[_Event]:
    try:
        return _DECODER.decode(msgspec.json.encode(items))
    except (RecursionError, OverflowError) as error:
        raise ValueError(error) from None


class _EventReader:
    """Adds the events of all segments to the builder."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._hosts_by_lane: dict[object, str] = {}
        self.has_seen_events = False
        """Events of any category count, also those that are not read."""

    def add(self, batch: list[_Event]) -> None:
        for event in batch:
            if event.ph == "X":
                self.has_seen_events = True
                self._add_span(event)
            elif event.ph == "M" and (host := _HOST_IN_LANE_NAME.search(str(event.args.name))):
                self._hosts_by_lane[event.pid] = host[1]

    def _add_span(self, event: _Event) -> None:
        builder = self._builder
        args = event.args
        if table := _CALL_TABLES.get(event.cat):
            builder.add(table, args.start, args.end, event.name, self._process(event), args.tid, args.index)
        elif table := _GPU_TABLES.get(event.cat):
            queue = int(args.queue) if str(args.queue).isdecimal() else 0
            name = event.name or args.name
            builder.add(table, args.start, args.end, name, self._process(event), queue, args.index, device=args.device)
        elif event.cat == _MARKER:
            label = args.message or event.name
            builder.add_marker(args.start, args.end, label, self._process(event), args.tid, args.first, args.last)
        elif event.cat.endswith("OPS"):
            _note_unread_work(builder.info, event.cat)

    def _process(self, event: _Event) -> int:
        host = self._hosts_by_lane.get(event.pid)
        if not host:  # A lane that no segment names is on the first host, which is usually the only one.
            host = next(iter(self._hosts_by_lane.values()), "")
        return self._builder.processes[host, event.args.pid]


def _note_unread_work(info: Info, category: str) -> None:
    reason = f"it has {category[:40]} events, which flagprof does not read"
    if reason not in info.unread:
        info.unread.append(reason)
