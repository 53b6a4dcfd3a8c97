"""The Perfetto protobuf that rocprofv3, rocprof-sys and Omnitrace write: slices, as begin and end track events."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

from flagprof.errors import FlagprofError
from flagprof.model.events import Trace
from flagprof.traces.io.packets import Packets, looks_like_packets
from flagprof.traces.io.stream import Stream
from flagprof.traces.readers.rocm import common

_BEGIN, _END = 1, 2
_STATE_CLEARED = 1
_WANTED = ("begin_ns", "end_ns", "corr_id", "tid", "stream_id", "queue")
_ROCPROFV3 = re.compile(r"kernel_dispatch|memory_copy|(?:hip|hsa|marker|rccl)_api")
_OMNITRACE_GPU = "device_hip"  # Kernels and copies alike.
_OMNITRACE_COPY = re.compile(r"Copy(?:Host|Device)To(?:Host|Device)\w*|FillBuffer")


def recognises(path: Path, head: bytes) -> bool:
    return looks_like_packets(head)


def read(path: Path) -> Trace:
    try:
        packet_type = import_module("perfetto.protos.perfetto.trace.perfetto_trace_pb2").TracePacket
        decode_error = import_module("google.protobuf.message").DecodeError
    except Exception as error:  # protobuf raises classes of its own when it is older than the generated code.
        raise FlagprofError(
            f"{path} needs the perfetto package, which cannot be imported ({error}). "
            "Run `pip install -U perfetto protobuf`, or give the CSV or the database."
        ) from None
    stream = Stream(path)
    data = bytearray()
    for block in stream.blocks():
        data += block
    packets, slices = Packets(data), _Slices()
    for raw in packets:
        try:
            slices.take(packet_type.FromString(raw))
        except (decode_error, UnicodeDecodeError):
            packets.gaps += 1
    slices.close()
    info = slices.rows.info
    info.losses += filter(None, [stream.damage])
    if packets.gaps:
        info.losses.append(f"{packets.gaps} unreadable stretch(es) of the file were skipped")
    cut_packet = len(packets.tail) > 1 and packets.tail.startswith(b"\n") and not packets.tail.isspace()
    if slices.session == "open" or (cut_packet and slices.session != "closed"):
        info.losses.append("the file is cut off")
    elif packets.tail:
        info.warnings.append("Stray bytes after the end of the trace were ignored.")
    if slices.categories and not any(common.table_of(each) or each == _OMNITRACE_GPU for each in slices.categories):
        raise FlagprofError(
            f"{path} is a Perfetto trace, but not one of rocprofv3's or rocprof-sys's. "
            "If hipprof wrote it, give the .db that it wrote too."
        )
    if not any(map(_ROCPROFV3.fullmatch, slices.categories)):
        info.format = "rocprof-sys"
    return common.finish(slices.rows, path)


@dataclass
class _Sequence:
    """What one writer's packets refer back to."""

    names: dict[int, str] = field(default_factory=dict)
    categories: dict[int, str] = field(default_factory=dict)
    annotations: dict[int, str] = field(default_factory=dict)
    track: int = 0
    clock: int = 0
    incremental: dict[int, list[int]] = field(default_factory=dict)
    """For each clock whose timestamps are differences: its time on the boot clock, and its unit."""


@dataclass
class _Slice:
    name: str
    category: str
    start_ns: int
    values: dict[str, int]
    process: int
    thread: int


class _Slices:
    def __init__(self) -> None:
        self.rows = common.builder()
        self.categories: set[str] = set()
        self.session: str | None = None
        """The tracing service opens a session with its configuration, and closes it with its statistics."""
        self._part = self._pid = 0
        self._sequences: dict[int, _Sequence] = {}
        self._tracks: dict[int, tuple[int, int, int]] = {}
        """Each track's pid, thread and parent."""
        self._open: defaultdict[int, list[_Slice]] = defaultdict(list)

    def take(self, packet: Any) -> None:
        if packet.HasField("trace_config"):  # The next of several concatenated files, whose ids begin again.
            if self.session == "open":
                self._lose("one of the concatenated traces is cut off")
            self.close()
            self._part, self.session = self._part + 1, "open"
        elif packet.HasField("trace_stats"):
            self.session = "closed"
            if any(each.chunks_discarded or each.chunks_overwritten for each in packet.trace_stats.buffer_stats):
                self._lose("Perfetto's buffer was full, and events were dropped")
        elif packet.HasField("compressed_packets"):
            self._lose("compressed packets, which the ROCm tools do not write, were left out")
        sequence = self._sequence(packet)
        if packet.HasField("track_descriptor"):
            track = packet.track_descriptor
            pid, thread, parent = self._tracks.get(track.uuid, (0, 0, 0))  # A repeat may leave fields out.
            pid = track.thread.pid or track.process.pid or pid
            self._tracks[track.uuid] = pid, track.thread.tid or thread, track.parent_uuid or parent
            self._pid = pid or self._pid
        time_ns = packet.timestamp
        if clock := sequence.incremental.get(packet.timestamp_clock_id or sequence.clock):
            time_ns = clock[0] = clock[0] + time_ns * clock[1]
        if packet.HasField("track_event"):
            self._event(packet.track_event, sequence, time_ns)

    def close(self) -> None:
        unfinished = 0
        for each in (each for stack in self._open.values() for each in stack):
            if "end_ns" in each.values:
                self._add(each, each.values["end_ns"])
            elif common.table_of(each.category) == "kernels":
                self._add(each, 0)
            else:
                unfinished += common.table_of(each.category) is not None
        if unfinished:
            self.rows.info.warnings.append(f"{unfinished} slice(s) never ended, and are left out.")
        self._open.clear()
        self._sequences.clear()
        self._tracks.clear()

    def _lose(self, reason: str) -> None:
        if reason not in self.rows.info.losses:
            self.rows.info.losses.append(reason)

    def _sequence(self, packet: Any) -> _Sequence:
        number = packet.trusted_packet_sequence_id
        cleared = packet.sequence_flags & _STATE_CLEARED or packet.incremental_state_cleared
        # A writer's first packet always has this flag.
        if packet.previous_packet_dropped and number in self._sequences and not cleared:
            self._lose("Perfetto reported dropped packets")
        if cleared or number not in self._sequences:
            self._sequences[number] = _Sequence()
        sequence = self._sequences[number]
        if packet.HasField("trace_packet_defaults"):
            defaults = packet.trace_packet_defaults
            sequence.track, sequence.clock = defaults.track_event_defaults.track_uuid, defaults.timestamp_clock_id
        if packet.HasField("clock_snapshot"):
            clocks = packet.clock_snapshot.clocks
            boot_ns = next((clock.timestamp for clock in clocks if clock.clock_id == 6), None)
            for clock in clocks:
                if clock.is_incremental:
                    unit = clock.unit_multiplier_ns or 1
                    sequence.incremental[clock.clock_id] = [boot_ns or clock.timestamp * unit, unit]
        if packet.HasField("interned_data"):
            interned = packet.interned_data
            sequence.names |= {each.iid: _text(each.name) for each in interned.event_names}
            sequence.categories |= {each.iid: _text(each.name) for each in interned.event_categories}
            sequence.annotations |= {each.iid: _text(each.name) for each in interned.debug_annotation_names}
        return sequence

    def _event(self, event: Any, sequence: _Sequence, time_ns: int) -> None:
        if event.type not in (_BEGIN, _END):
            return
        values = {}
        for annotation in event.debug_annotations:  # By name only: others hold arguments and environments.
            name = _text(annotation.name or sequence.annotations.get(annotation.name_iid, "")).lower()
            if name in _WANTED:
                values[name] = annotation.uint_value or annotation.int_value
        track = event.track_uuid or sequence.track
        if event.type == _BEGIN:
            known = [*map(_text, event.categories), *(sequence.categories.get(iid) for iid in event.category_iids)]
            if None in known:  # The packet that defined it is gone.
                self._lose("some events have lost their category")
            category = next(filter(None, known), "")
            self.categories.add(category)
            pid, thread = self._owner(track)
            process = self.rows.processes[self._part, pid or self._owner(sequence.track)[0] or self._pid]
            name = _text(event.name) or sequence.names.get(event.name_iid, "")
            self._open[track].append(_Slice(name, category, time_ns, values, process, thread))
        elif stack := self._open[track]:
            ended = stack.pop()
            ended.values = values | ended.values
            self._add(ended, ended.values.get("end_ns") or time_ns)

    def _owner(self, track: int) -> tuple[int, int]:
        pid, thread, parent = self._tracks.get(track, (0, 0, 0))
        for _ in range(8):  # Corrupt parents may form a ring.
            if pid:
                break
            pid, _thread, parent = self._tracks.get(parent, (0, 0, 0))
        return pid, thread

    def _add(self, each: _Slice, end_ns: int) -> None:
        """The annotations have the true times: the writer moves slices that would overlap on their track."""
        table, values = common.table_of(each.category), each.values
        if each.category == _OMNITRACE_GPU:
            table = "copies" if _OMNITRACE_COPY.fullmatch(each.name) else "kernels"
        if table:
            on_gpu = table in ("kernels", "copies")
            lane = values.get("stream_id", values.get("queue")) if on_gpu else values.get("tid", each.thread)
            start_ns = values.get("begin_ns") or each.start_ns
            self.rows.add(table, start_ns, end_ns, each.name, each.process, lane, values.get("corr_id"))


def _text(value: str | bytes) -> str:
    """protobuf hands over bytes where a string is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")
