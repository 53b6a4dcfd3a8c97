"""rocprofv3's JSON. Only the fields declared here are decoded, so the command and environment never are."""

from __future__ import annotations

from pathlib import Path

import msgspec

from flagprof.errors import FlagprofError
from flagprof.model.events import Trace
from flagprof.traces.io.stream import Stream
from flagprof.traces.readers.rocm import common
from flagprof.traces.rows import Rows

_ROOT = "rocprofiler-sdk-tool"
_GPU = 2


class _Handle(msgspec.Struct, gc=False, frozen=True):
    handle: int = 0


class _Correlation(msgspec.Struct, gc=False, frozen=True):
    internal: int = 0


class _Dispatch(msgspec.Struct, gc=False, frozen=True):
    kernel_id: int = 0
    agent_id: _Handle = _Handle()
    queue_id: _Handle = _Handle()


class _Record(msgspec.Struct, gc=False):
    start_timestamp: int | None = None
    end_timestamp: int | None = None
    kind: int = 0
    operation: int = 0
    thread_id: int = 0
    correlation_id: _Correlation = _Correlation()
    stream_id: _Handle | None = None
    dispatch_info: _Dispatch = _Dispatch()


class _Buffers(msgspec.Struct):
    kernel_dispatch: list[_Record] = []
    memory_copy: list[_Record] = []
    hip_api: list[_Record] = []
    hsa_api: list[_Record] = []
    rccl_api: list[_Record] = []
    marker_api: list[_Record] = []


class _Counters(msgspec.Struct, gc=False):
    dispatch_data: _Record | None = None


class _Callbacks(msgspec.Struct):
    counter_collection: list[_Counters] = []


class _Kind(msgspec.Struct):
    kind: str = ""
    operations: list[str] = []


class _Label(msgspec.Struct, gc=False):
    key: int
    value: str


class _Strings(msgspec.Struct):
    buffer_records: list[_Kind] = []
    marker_api: list[_Label] | dict[int, str] = []


class _Symbol(msgspec.Struct, gc=False):
    kernel_id: int = 0
    formatted_kernel_name: str = ""
    kernel_name: str = ""


class _Agent(msgspec.Struct):
    type: int | str = 0
    name: str = ""
    product_name: str = ""


class _Metadata(msgspec.Struct):
    pid: int = 0


class _Process(msgspec.Struct):
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)
    agents: list[_Agent] = []
    strings: _Strings = msgspec.field(default_factory=_Strings)
    kernel_symbols: list[_Symbol] = []
    buffer_records: _Buffers = msgspec.field(default_factory=_Buffers)
    callback_records: _Callbacks = msgspec.field(default_factory=_Callbacks)


class _File(msgspec.Struct):
    processes: list[_Process] = msgspec.field(name=_ROOT)


def recognises(path: Path, head: bytes) -> bool:
    return head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{") and f'"{_ROOT}"'.encode() in head[:256]


def read(path: Path) -> Trace:
    rows = common.builder()
    for number, process in enumerate(_decode(path, rows).processes):
        _add(rows, process, rows.processes[number, process.metadata.pid])
    return common.finish(rows, path)


def _decode(path: Path, rows: Rows) -> _File:
    stream = Stream(path)
    data = bytearray()
    for block in stream.blocks():
        data += block
    del data[: data.find(b"{")]
    try:
        try:
            file = msgspec.json.decode(data, type=_File, strict=False)
        except UnicodeDecodeError:
            file = msgspec.json.decode(data.decode(errors="replace"), type=_File, strict=False)
            rows.info.repairs.append("names that are not UTF-8 were repaired")
    except msgspec.DecodeError as error:
        raise FlagprofError(
            f"{path} is cut off or corrupt ({stream.damage or error}). Copy it again, or give the CSV or the database."
        ) from None
    rows.info.losses += filter(None, [stream.damage])
    return file


def _add(rows: Rows, source: _Process, process: int) -> None:
    buffers, strings = source.buffer_records, source.strings
    gpus = (common.device_name(each.product_name, each.name) for each in source.agents if each.type in (_GPU, "GPU"))
    rows.info.device = rows.info.device or next(gpus, None)

    def add(table: str, record: _Record, name: str, lane: int) -> None:
        rows.add(
            table, record.start_timestamp, record.end_timestamp, name, process, lane, record.correlation_id.internal
        )

    kernels = buffers.kernel_dispatch
    if not kernels:
        counted = (each.dispatch_data for each in source.callback_records.counter_collection)
        if kernels := [record for record in counted if record and record.end_timestamp]:
            common.note_counters(rows.info)
    symbols = {each.kernel_id: each.formatted_kernel_name or each.kernel_name for each in source.kernel_symbols}
    for record in kernels:
        dispatch = record.dispatch_info
        name = symbols.get(dispatch.kernel_id) or f"kernel {dispatch.kernel_id}"
        add("kernels", record, name, (record.stream_id or dispatch.queue_id).handle)
        rows.devices[process].add(dispatch.agent_id)

    operations = {
        (kind, number): name
        for kind, entry in enumerate(strings.buffer_records)
        for number, name in enumerate(entry.operations)
    }
    for record in buffers.memory_copy:
        add(
            "copies",
            record,
            operations.get((record.kind, record.operation), "Copy"),
            (record.stream_id or _Handle()).handle,
        )
    for table, records in (("calls", buffers.hip_api + buffers.rccl_api), (common.HSA_CALLS, buffers.hsa_api)):
        for record in records:
            add(table, record, operations.get((record.kind, record.operation), "unnamed call"), record.thread_id)
    labels = strings.marker_api
    labels = labels if isinstance(labels, dict) else {label.key: label.value for label in labels}
    for record in buffers.marker_api:
        if (label := labels.get(record.correlation_id.internal)) is not None:  # Pause and Resume have none.
            add("ranges", record, label, record.thread_id)
