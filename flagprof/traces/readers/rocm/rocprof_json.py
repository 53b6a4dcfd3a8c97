"""rocprofv3's JSON. Only the fields declared here are decoded, so the command and environment never are."""

from __future__ import annotations

from pathlib import Path

import msgspec

from flagprof.errors import FlagprofError
from flagprof.model.events import Content, Info, Trace
from flagprof.traces.io.json_events import first_character
from flagprof.traces.io.stream import Stream
from flagprof.traces.readers.rocm import common
from flagprof.traces.rows import Rows

_ROOT = "rocprofiler-sdk-tool"
_GPU_TYPES = (2, "GPU")
"""An agent's type is a number in some releases and a word in others."""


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
    id: _Handle = _Handle()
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
    return f'"{_ROOT}"'.encode() in head[:256] and first_character(head) == "{"


def read(path: Path) -> Trace:
    rows = common.new_rows()
    for position, source in enumerate(_decode(path, rows.info).processes):
        _ProcessReader(source, rows, rows.processes[position, source.metadata.pid]).read()
    return common.finish(rows, path)


def _decode(path: Path, info: Info) -> _File:
    stream = Stream(path)
    text = stream.whole().decode("utf-8-sig", errors="replace")
    document = text[text.find("{") :]  # It begins where `recognises` saw it begin.
    try:
        file = msgspec.json.decode(document, type=_File, strict=False)
    except msgspec.DecodeError as error:
        raise FlagprofError(
            f"{path} is cut off or corrupt ({stream.damage or error}). Copy it again, or give the CSV or the database."
        ) from None
    if any(map(_has_spoilt_names, file.processes)):
        info.repairs.append("names that are not UTF-8 were repaired")
    if stream.damage:
        info.losses.append(stream.damage)
    return file


def _has_spoilt_names(source: _Process) -> bool:
    names = msgspec.json.encode([source.agents, source.strings, source.kernel_symbols])
    return "\N{REPLACEMENT CHARACTER}".encode() in names


class _ProcessReader:
    """Adds the records of one process to the rows."""

    def __init__(self, source: _Process, rows: Rows, process: int) -> None:
        self._source = source
        self._rows = rows
        self._process = process
        self._agent_numbers = {agent.id: number for number, agent in enumerate(source.agents)}
        self._operations = {
            (kind, operation): name
            for kind, entry in enumerate(source.strings.buffer_records)
            for operation, name in enumerate(entry.operations)
        }

    def read(self) -> None:
        buffers = self._source.buffer_records
        self._name_device()
        self._add_kernels(buffers.kernel_dispatch or self._counted_kernels())
        self._add_copies(buffers.memory_copy)
        self._add_calls(Content.CALLS, buffers.hip_api + buffers.rccl_api)
        self._add_calls(common.HSA_CALLS, buffers.hsa_api)
        self._add_ranges(buffers.marker_api)

    def _name_device(self) -> None:
        gpus = [agent for agent in self._source.agents if agent.type in _GPU_TYPES]
        if gpus and not self._rows.info.device:
            self._rows.info.device = common.device_name(gpus[0].product_name, gpus[0].name)

    def _device(self, agent: _Handle) -> int:
        """An agent's place in the list, which is its number in the other formats."""
        return self._agent_numbers.get(agent, agent.handle)

    def _counted_kernels(self) -> list[_Record]:
        records = (counters.dispatch_data for counters in self._source.callback_records.counter_collection)
        timed = [record for record in records if record and record.end_timestamp]
        if timed:
            common.note_counters(self._rows.info)
        return timed

    def _add_kernels(self, records: list[_Record]) -> None:
        symbols = self._source.kernel_symbols
        names = {symbol.kernel_id: symbol.formatted_kernel_name or symbol.kernel_name for symbol in symbols}
        for record in records:
            dispatch = record.dispatch_info
            name = names.get(dispatch.kernel_id) or f"kernel {dispatch.kernel_id}"
            lane = record.stream_id or dispatch.queue_id
            self._add(Content.KERNELS, record, name, lane.handle, self._device(dispatch.agent_id))

    def _add_copies(self, records: list[_Record]) -> None:
        for record in records:
            name = self._operations.get((record.kind, record.operation), "Copy")
            lane = record.stream_id or _Handle()
            self._add(Content.COPIES, record, name, lane.handle)

    def _add_calls(self, table: str, records: list[_Record]) -> None:
        for record in records:
            name = self._operations.get((record.kind, record.operation), "unnamed call")
            self._add(table, record, name, record.thread_id)

    def _add_ranges(self, records: list[_Record]) -> None:
        labels = self._source.strings.marker_api
        if isinstance(labels, list):
            labels = {label.key: label.value for label in labels}
        for record in records:
            label = labels.get(record.correlation_id.internal)
            if label is not None:  # Pause and Resume have none.
                self._add(Content.RANGES, record, label, record.thread_id)

    def _add(self, table: str, record: _Record, name: str, lane: int, device: int | None = None) -> None:
        link = record.correlation_id.internal
        start, end = record.start_timestamp, record.end_timestamp
        self._rows.add(table, start, end, name, self._process, lane, link, device=device)
