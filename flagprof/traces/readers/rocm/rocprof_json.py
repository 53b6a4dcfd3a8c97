"""rocprofv3's JSON. Only the fields declared here are decoded, so the command and environment never are."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from flagprof.errors import FlagprofError
from flagprof.model.events import Content, Trace
from flagprof.traces.io.json_arrays import ArrayStream, Decode, Lifted
from flagprof.traces.io.json_text import first_character
from flagprof.traces.io.stream import Stream
from flagprof.traces.readers.rocm import common
from flagprof.traces.rows import Rows

_ROOT = "rocprofiler-sdk-tool"
_GPU_TYPES = (2, "GPU")
"""An agent's type is a number in some releases and a word in others."""

_Item = TypeVar("_Item")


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


class _Marker(_Record, gc=False):
    """Two kinds of array are named `marker_api`. One has records, and the other their labels."""

    key: int | None = None
    value: str | None = None


class _Counters(msgspec.Struct, gc=False):
    dispatch_data: _Record | None = None


class _Kind(msgspec.Struct):
    kind: str = ""
    operations: list[str] = []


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


class _Buffers(msgspec.Struct):
    kernel_dispatch: list[Lifted] = []
    memory_copy: list[Lifted] = []
    hip_api: list[Lifted] = []
    hsa_api: list[Lifted] = []
    rccl_api: list[Lifted] = []
    marker_api: list[Lifted] = []


class _Callbacks(msgspec.Struct):
    counter_collection: list[Lifted] = []


class _Strings(msgspec.Struct):
    buffer_records: list[Lifted] = []
    marker_api: list[Lifted] | dict[int, str] = []


class _Process(msgspec.Struct):
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)
    agents: list[Lifted] = []
    strings: _Strings = msgspec.field(default_factory=_Strings)
    kernel_symbols: list[Lifted] = []
    buffer_records: _Buffers = msgspec.field(default_factory=_Buffers)
    callback_records: _Callbacks = msgspec.field(default_factory=_Callbacks)


class _File(msgspec.Struct):
    processes: list[_Process] = msgspec.field(name=_ROOT)


class _Row(NamedTuple):
    """What is kept of a record until the file's names are known, which may come last."""

    start_ns: int | None
    end_ns: int | None
    kind: int
    operation: int
    thread: int
    link: int
    stream: int | None
    kernel_id: int
    agent: int
    queue: int


class _Markers(NamedTuple):
    rows: bytes
    labels: dict[int, str]


def recognises(path: Path, head: bytes) -> bool:
    return f'"{_ROOT}"'.encode() in head[:256] and first_character(head) == "{"


def read(path: Path) -> Trace:
    stream = Stream(path)
    arrays = ArrayStream(stream, _DECODERS)
    try:
        file = arrays.read(_File)
    except msgspec.DecodeError as error:
        raise FlagprofError(
            f"{path} is cut off or corrupt ({stream.damage or error}). Copy it again, or give the CSV or the database."
        ) from None
    rows = common.new_rows()
    for position, source in enumerate(file.processes):
        _ProcessReader(source, arrays, rows, rows.processes[position, source.metadata.pid]).read()
    if stream.damage:
        rows.info.losses.append(stream.damage)
    return common.finish(rows, path)


def _packed(records: Iterable[_Record]) -> bytes:
    """The fields of `_Row` for each. Pickled, they take a tenth of the memory."""
    return pickle.dumps(
        [
            (
                record.start_timestamp,
                record.end_timestamp,
                record.kind,
                record.operation,
                record.thread_id,
                record.correlation_id.internal,
                record.stream_id and record.stream_id.handle,
                record.dispatch_info.kernel_id,
                record.dispatch_info.agent_id.handle,
                record.dispatch_info.queue_id.handle,
            )
            for record in records
        ]
    )


def _unpacked(batches: Iterable[bytes]) -> Iterator[_Row]:
    for batch in batches:
        yield from map(_Row._make, pickle.loads(batch))


def _items(run: bytes, item_type: type[_Item]) -> list[_Item]:
    return msgspec.json.decode(run, type=list[item_type], strict=False)  # type: ignore[valid-type]


def _records(run: bytes) -> bytes:
    return _packed(_items(run, _Record))


def _counted_records(run: bytes) -> bytes:
    records = (counters.dispatch_data for counters in _items(run, _Counters))
    return _packed(record for record in records if record and record.end_timestamp)


def _markers(run: bytes) -> _Markers:
    markers = _items(run, _Marker)
    labels = {each.key: each.value for each in markers if each.key is not None and each.value is not None}
    return _Markers(_packed(each for each in markers if each.key is None), labels)


def _kernel_names(run: bytes) -> dict[int, str]:
    return {symbol.kernel_id: symbol.formatted_kernel_name or symbol.kernel_name for symbol in _items(run, _Symbol)}


_DECODERS: dict[str, Decode] = {
    "agents": lambda run: _items(run, _Agent),
    "buffer_records": lambda run: _items(run, _Kind),
    "kernel_symbols": _kernel_names,
    "marker_api": _markers,
    "counter_collection": _counted_records,
    **dict.fromkeys(("kernel_dispatch", "memory_copy", "hip_api", "hsa_api", "rccl_api"), _records),
}
"""By the key of the array."""


class _ProcessReader:
    """Adds the records of one process to the rows."""

    def __init__(self, source: _Process, arrays: ArrayStream, rows: Rows, process: int) -> None:
        self._source = source
        self._take = arrays.take
        self._rows = rows
        self._process = process
        self._agents: list[_Agent] = [agent for batch in self._take(source.agents) for agent in batch]
        self._kernel_names = _merged(self._take(source.kernel_symbols))
        kinds = [kind for batch in self._take(source.strings.buffer_records) for kind in batch]
        self._operations = {
            (kind, operation): name
            for kind, entry in enumerate(kinds)
            for operation, name in enumerate(entry.operations)
        }
        labels = source.strings.marker_api
        self._labels = labels if isinstance(labels, dict) else _merged(each.labels for each in self._take(labels))

    def read(self) -> None:
        buffers = self._source.buffer_records
        self._note_spoilt_names()
        self._name_device()
        if buffers.kernel_dispatch:
            self._add_kernels(buffers.kernel_dispatch)
        elif self._add_kernels(self._source.callback_records.counter_collection):
            common.note_counters(self._rows.info)
        self._add_copies(buffers.memory_copy)
        self._add_calls(Content.CALLS, buffers.hip_api + buffers.rccl_api)
        self._add_calls(common.HSA_CALLS, buffers.hsa_api)
        self._add_ranges(buffers.marker_api)

    def _note_spoilt_names(self) -> None:
        names = [name for agent in self._agents for name in (agent.name, agent.product_name)]
        names += [*self._kernel_names.values(), *self._operations.values(), *self._labels.values()]
        if any("\N{REPLACEMENT CHARACTER}" in name for name in names):
            self._rows.info.repairs = ["names that are not UTF-8 were repaired"]

    def _name_device(self) -> None:
        gpus = [agent for agent in self._agents if agent.type in _GPU_TYPES]
        if gpus and not self._rows.info.device:
            self._rows.info.device = common.device_name(gpus[0].product_name, gpus[0].name)

    def _add_kernels(self, array: list[Lifted]) -> bool:
        """Whether there were any."""
        # An agent's place in the list is its number in the other formats.
        devices = {agent.id.handle: number for number, agent in enumerate(self._agents)}
        has_any = False
        for row in _unpacked(self._take(array)):
            name = self._kernel_names.get(row.kernel_id) or f"kernel {row.kernel_id}"
            lane = row.queue if row.stream is None else row.stream
            self._add(Content.KERNELS, row, name, lane, devices.get(row.agent, row.agent))
            has_any = True
        return has_any

    def _add_copies(self, array: list[Lifted]) -> None:
        for row in _unpacked(self._take(array)):
            self._add(Content.COPIES, row, self._operations.get((row.kind, row.operation), "Copy"), row.stream or 0)

    def _add_calls(self, table: str, array: list[Lifted]) -> None:
        for row in _unpacked(self._take(array)):
            self._add(table, row, self._operations.get((row.kind, row.operation), "unnamed call"), row.thread)

    def _add_ranges(self, array: list[Lifted]) -> None:
        for row in _unpacked(markers.rows for markers in self._take(array)):
            label = self._labels.get(row.link)
            if label is not None:  # Pause and Resume have none.
                self._add(Content.RANGES, row, label, row.thread)

    def _add(self, table: str, row: _Row, name: str, lane: int, device: int | None = None) -> None:
        self._rows.add(table, row.start_ns, row.end_ns, name, self._process, lane, row.link, device=device)


def _merged(batches: Iterable[dict[int, str]]) -> dict[int, str]:
    return {key: name for batch in batches for key, name in batch.items()}
