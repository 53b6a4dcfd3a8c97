"""Pair the begin and end events in a Perfetto file's packets into slices, and add those to the tables."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from flagprof.model.events import Content
from flagprof.traces.readers.rocm import common
from flagprof.traces.rows import GPU_TABLES

OMNITRACE_GPU = "device_hip"
"""Omnitrace's one category for kernels and copies."""
_OMNITRACE_COPY = re.compile(r"Copy(?:Host|Device)To(?:Host|Device)\w*|FillBuffer")

# Values of Perfetto's enums.
_SLICE_BEGIN = 1
_SLICE_END = 2
_STATE_CLEARED = 1
_BOOT_CLOCK = 6

_WANTED_ANNOTATIONS = ("begin_ns", "end_ns", "corr_id", "tid", "stream_id", "queue", "agent", "device")
"""Only these are read, since others hold arguments and environments."""
_MAX_TRACK_DEPTH = 8
"""Corrupt parents may form a ring."""


class Session(Enum):
    """The tracing service opens a session with its configuration, and closes it with its statistics."""

    UNMARKED = auto()
    OPEN = auto()
    CLOSED = auto()


class _Track(NamedTuple):
    """Each field is 0 where it is not known."""

    pid: int = 0
    thread: int = 0
    parent: int = 0


_UNKNOWN_TRACK = _Track()


@dataclass
class _IncrementalClock:
    """A clock whose timestamps are each the difference from the one before."""

    boot_time_ns: int
    unit_ns: int


@dataclass
class _Sequence:
    """What one writer's packets refer back to."""

    names: dict[int, str] = field(default_factory=dict)
    categories: dict[int, str] = field(default_factory=dict)
    annotation_names: dict[int, str] = field(default_factory=dict)
    default_track: int = 0
    default_clock: int = 0
    incremental_clocks: dict[int, _IncrementalClock] = field(default_factory=dict)

    def update(self, packet: Any) -> None:
        if packet.HasField("trace_packet_defaults"):
            self.default_track = packet.trace_packet_defaults.track_event_defaults.track_uuid
            self.default_clock = packet.trace_packet_defaults.timestamp_clock_id
        if packet.HasField("clock_snapshot"):
            clocks = packet.clock_snapshot.clocks
            boot_ns = next((clock.timestamp for clock in clocks if clock.clock_id == _BOOT_CLOCK), None)
            for clock in clocks:
                if clock.is_incremental:
                    unit_ns = clock.unit_multiplier_ns or 1
                    time_ns = boot_ns or clock.timestamp * unit_ns
                    self.incremental_clocks[clock.clock_id] = _IncrementalClock(time_ns, unit_ns)
        if packet.HasField("interned_data"):
            interned = packet.interned_data
            self.names |= {entry.iid: _text(entry.name) for entry in interned.event_names}
            self.categories |= {entry.iid: _text(entry.name) for entry in interned.event_categories}
            self.annotation_names |= {entry.iid: _text(entry.name) for entry in interned.debug_annotation_names}

    def advance_to(self, packet: Any) -> int:
        """Returns the packet's time. Every packet has to pass through here, since it may move a clock."""
        timestamp: int = packet.timestamp
        clock = self.incremental_clocks.get(packet.timestamp_clock_id or self.default_clock)
        if clock is None:
            return timestamp
        clock.boot_time_ns += timestamp * clock.unit_ns
        return clock.boot_time_ns

    def annotations(self, event: Any) -> dict[str, int]:
        values = {}
        for annotation in event.debug_annotations:
            name = _text(annotation.name or self.annotation_names.get(annotation.name_iid, "")).lower()
            if name in _WANTED_ANNOTATIONS:
                values[name] = annotation.uint_value or annotation.int_value
        return values


@dataclass
class _Slice:
    name: str
    category: str
    start_ns: int
    annotations: dict[str, int]
    process: int
    thread: int


class Slices:
    """Give it each packet in order with `take`, and then call `close`."""

    def __init__(self) -> None:
        self.rows = common.new_rows()
        self.categories: set[str] = set()
        self.session = Session.UNMARKED
        self._session_number = 0
        self._latest_pid = 0
        self._sequences: dict[int, _Sequence] = {}
        self._tracks: dict[int, _Track] = {}
        self._open_by_track: defaultdict[int, list[_Slice]] = defaultdict(list)

    def take(self, packet: Any) -> None:
        self._follow_session(packet)
        sequence = self._sequence(packet)
        sequence.update(packet)
        if packet.HasField("track_descriptor"):
            self._describe_track(packet.track_descriptor)
        time_ns = sequence.advance_to(packet)
        if packet.HasField("track_event"):
            event = packet.track_event
            if event.type == _SLICE_BEGIN:
                self._begin(event, sequence, time_ns)
            elif event.type == _SLICE_END:
                self._end(event, sequence, time_ns)

    def close(self) -> None:
        """Settle the slices that are still open, and forget the ids of this session."""
        unfinished = 0
        for stack in self._open_by_track.values():
            for open_slice in stack:
                table = common.table_of(open_slice.category)
                if "end_ns" in open_slice.annotations:
                    self._add(open_slice, open_slice.annotations["end_ns"])
                elif table is Content.KERNELS:  # It still counts, as a kernel with no timing.
                    self._add(open_slice, end_ns=0)
                elif table is not None:
                    unfinished += 1
        if unfinished:
            self.rows.info.warnings.append(f"{unfinished} slice(s) never ended, and are left out.")
        self._open_by_track.clear()
        self._sequences.clear()
        self._tracks.clear()

    def _note_loss(self, reason: str) -> None:
        if reason not in self.rows.info.losses:
            self.rows.info.losses.append(reason)

    def _follow_session(self, packet: Any) -> None:
        if packet.HasField("trace_config"):  # The next of several concatenated files, whose ids begin again.
            if self.session is Session.OPEN:
                self._note_loss("one of the concatenated traces is cut off")
            self.close()
            self._session_number += 1
            self.session = Session.OPEN
        elif packet.HasField("trace_stats"):
            self.session = Session.CLOSED
            if any(buffer.chunks_discarded or buffer.chunks_overwritten for buffer in packet.trace_stats.buffer_stats):
                self._note_loss("Perfetto's buffer was full, and events were dropped")
        elif packet.HasField("compressed_packets"):
            self._note_loss("compressed packets, which the ROCm tools do not write, were left out")

    def _sequence(self, packet: Any) -> _Sequence:
        number = packet.trusted_packet_sequence_id
        is_cleared = packet.sequence_flags & _STATE_CLEARED or packet.incremental_state_cleared
        if is_cleared or number not in self._sequences:
            self._sequences[number] = _Sequence()
        elif packet.previous_packet_dropped:  # A writer's first packet always has this flag, and there it is no loss.
            self._note_loss("Perfetto reported dropped packets")
        return self._sequences[number]

    def _describe_track(self, descriptor: Any) -> None:
        known = self._tracks.get(descriptor.uuid, _UNKNOWN_TRACK)  # A repeat may leave fields out.
        track = _Track(
            pid=descriptor.thread.pid or descriptor.process.pid or known.pid,
            thread=descriptor.thread.tid or known.thread,
            parent=descriptor.parent_uuid or known.parent,
        )
        self._tracks[descriptor.uuid] = track
        if track.pid:
            self._latest_pid = track.pid

    def _begin(self, event: Any, sequence: _Sequence, time_ns: int) -> None:
        categories = [*map(_text, event.categories), *map(sequence.categories.get, event.category_iids)]
        if None in categories:  # The packet that defined it is gone.
            self._note_loss("some events have lost their category")
        category = next(filter(None, categories), "")
        self.categories.add(category)
        track = event.track_uuid or sequence.default_track
        pid = self._pid_of(track) or self._pid_of(sequence.default_track) or self._latest_pid
        process = self.rows.processes[self._session_number, pid]
        thread = self._tracks.get(track, _UNKNOWN_TRACK).thread
        name = _text(event.name) or sequence.names.get(event.name_iid, "")
        self._open_by_track[track].append(_Slice(name, category, time_ns, sequence.annotations(event), process, thread))

    def _end(self, event: Any, sequence: _Sequence, time_ns: int) -> None:
        if stack := self._open_by_track[event.track_uuid or sequence.default_track]:
            ended = stack.pop()
            ended.annotations = sequence.annotations(event) | ended.annotations
            self._add(ended, ended.annotations.get("end_ns") or time_ns)

    def _pid_of(self, uuid: int) -> int:
        """The pid of a track or of its nearest ancestor that has one, or 0."""
        track = self._tracks.get(uuid, _UNKNOWN_TRACK)
        for _ in range(_MAX_TRACK_DEPTH):
            if track.pid:
                break
            track = self._tracks.get(track.parent, _UNKNOWN_TRACK)
        return track.pid

    def _add(self, ended: _Slice, end_ns: int) -> None:
        """The annotations have the true times: the writer moves slices that would overlap on their track."""
        table = _table_of(ended)
        if table is None:
            return
        values = ended.annotations
        lane = values.get("tid", ended.thread)
        if table in GPU_TABLES:
            lane = values.get("stream_id", values.get("queue", 0))
        device = values.get("agent", values.get("device")) if table is Content.KERNELS else None
        start_ns = values.get("begin_ns") or ended.start_ns
        self.rows.add(table, start_ns, end_ns, ended.name, ended.process, lane, values.get("corr_id"), device=device)


def _table_of(ended: _Slice) -> str | None:
    if ended.category != OMNITRACE_GPU:
        return common.table_of(ended.category)
    return Content.COPIES if _OMNITRACE_COPY.fullmatch(ended.name) else Content.KERNELS


def _text(value: str | bytes) -> str:
    """protobuf hands over bytes where a string is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")
