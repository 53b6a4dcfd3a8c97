"""The Perfetto protobuf that rocprofv3, rocprof-sys and Omnitrace write: slices, as begin and end track events."""

from __future__ import annotations

import re
from importlib import import_module
from pathlib import Path

from flagprof.errors import FlagprofError
from flagprof.model.events import Info, Trace
from flagprof.traces.io.packets import Packets, looks_like_packets
from flagprof.traces.io.stream import Stream
from flagprof.traces.readers.rocm import ROCPROF_SYS, common
from flagprof.traces.readers.rocm.perfetto_slices import OMNITRACE_GPU, Session, Slices

_ROCPROFV3_CATEGORY = re.compile(r"kernel_dispatch|memory_copy|(?:hip|hsa|marker|rccl)_api")


def recognises(path: Path, head: bytes) -> bool:
    return looks_like_packets(head)


def read(path: Path) -> Trace:
    slices = _read_slices(path)
    has_known_category = any(common.table_of(category) or category == OMNITRACE_GPU for category in slices.categories)
    if slices.categories and not has_known_category:
        raise FlagprofError(
            f"{path} is a Perfetto trace, but not one of rocprofv3's or rocprof-sys's. "
            "If hipprof wrote it, give the .db that it wrote too."
        )
    if not any(map(_ROCPROFV3_CATEGORY.fullmatch, slices.categories)):
        slices.rows.info.format = ROCPROF_SYS
    return common.finish(slices.rows, path)


def _read_slices(path: Path) -> Slices:
    try:
        packet_type = import_module("perfetto.protos.perfetto.trace.perfetto_trace_pb2").TracePacket
        decode_error = import_module("google.protobuf.message").DecodeError
    except Exception as error:  # protobuf raises classes of its own when it is older than the generated code.
        raise FlagprofError(
            f"{path} needs the perfetto package, which cannot be imported ({error}). "
            "Run `pip install -U perfetto protobuf`, or give the CSV or the database."
        ) from None
    stream = Stream(path)
    packets = Packets(stream.whole())
    slices = Slices()
    for packet in packets:
        try:
            slices.take(packet_type.FromString(packet))
        except (decode_error, UnicodeDecodeError):
            packets.gaps += 1
    slices.close()
    _note_damage(slices.rows.info, stream, packets, slices.session)
    return slices


def _note_damage(info: Info, stream: Stream, packets: Packets, session: Session) -> None:
    if stream.damage:
        info.losses.append(stream.damage)
    if packets.gaps:
        info.losses.append(f"{packets.gaps} unreadable stretch(es) of the file were skipped")
    if session is Session.OPEN or (session is Session.UNMARKED and packets.ends_inside_a_packet):
        info.losses.append("the file is cut off")
    elif packets.tail:
        info.warnings.append("Stray bytes after the end of the trace were ignored.")
