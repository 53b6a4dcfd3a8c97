"""torch.profiler's JSON, in the schemas from 2021 on, and the timelines that flagprof exports in its image."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
import re
from decimal import Decimal
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from flagprof.errors import FlagprofError
from flagprof.model.events import NONE, TABLES, Events, Info, Integers, Strings, Trace, events, joined
from flagprof.model.exported import EXPORT_FORMAT, STEP_LANE, ExportInfo
from flagprof.store import export as export_format
from flagprof.traces.io.json_events import EventStream
from flagprof.traces.io.stream import Stream
from flagprof.traces.problems import NoDataError, OtherOutputError, no_data, without_repeats
from flagprof.traces.readers.kineto.categories import Kinds, table_of
from flagprof.traces.readers.names import rank_in_name
from flagprof.traces.readers.rocm.refusals import LEGACY_TIMELINE

_VERSIONS = ("cuda_runtime", "cuda_driver", "cupti", "hip_runtime", "hip_driver", "roctracer", "rocprofiler-sdk")
_DROPPED = re.compile(r"exceeded max gpu buffer|dropped|stopped early|terminating tracing", re.I)
_WORK_NEEDS_VALUES = re.compile(r"conv(?!ert)|attention|attn")
_OLD_STEP = re.compile(r"^ProfilerStep#")
_EXACT_FLOAT_US = 2**43  # Below this, a double tells nanoseconds apart.
_MAX_US = 2**62 // 1000
_NOTHING = msgspec.Raw()

Time = TypeVar("Time")


class _Args(msgspec.Struct, gc=False, frozen=True):
    correlation: int | None = None
    stream: int | str | None = None
    device: int | str | None = None
    graph: int | None = msgspec.field(default=None, name="graph id")
    shapes: msgspec.Raw = msgspec.field(default=_NOTHING, name="Input Dims")
    types: msgspec.Raw = msgspec.field(default=_NOTHING, name="Input type")
    values: msgspec.Raw = msgspec.field(default=_NOTHING, name="Concrete Inputs")


class _Event(msgspec.Struct, Generic[Time], gc=False):
    ph: str
    cat: str | None = None
    name: str = ""
    pid: int | str | None = None
    tid: int | str | None = None
    ts: Time | None = None
    dur: Time | None = None
    args: _Args = _Args()


_EXPORT = re.compile(rb'\A[^\[]{0,512}"%b"\s*:' % export_format.KEY.encode())
_LOOK_ALIKES = {
    LEGACY_TIMELINE.pattern: "the legacy rocprof, which flagprof does not read. Give the .stats.csv beside it",
    rb'"pid": "CPU functions"': "the legacy autograd profiler, which records no kernel. Record with torch.profiler",
}
_OTHER_SPANS = frozenset("BbS")
"""The other ways in which Chrome's format begins something that lasts. Kineto uses none of them."""
_CATEGORY = operator.attrgetter("cat")


def recognises(path: Path, head: bytes) -> bool:
    opening = head.lstrip(b"\xef\xbb\xbf \t\r\n")[:1]
    if opening == b"[":
        return b'"ph"' in head
    return opening == b"{" and any(key in head for key in (b'"traceEvents"', b'"schemaVersion"', b'"distributedInfo"'))


def is_export(path: Path) -> bool:
    return _EXPORT.match(Stream(path).head(1024)) is not None


def read(path: Path) -> Trace:
    if is_export(path):
        return _read(path, ExportInfo(EXPORT_FORMAT), _ExportBuilder())
    return _read(path, Info("kineto"), _Builder())


def _read(path: Path, info: Info, builder: _Builder) -> Trace:
    stream = EventStream(Stream(path), info, builder.decode, builder.convert)
    batches = list(stream.batches())
    tables = {name: joined(batch.pop(name) for batch in batches if name in batch) for name in TABLES}
    if not any(len(table) for table in tables.values()):
        raise _why_empty(path, info, stream.metadata, builder.kinds)
    trace = Trace(info, list(builder.strings), **tables)
    _describe(info, stream.metadata)
    _settle_times(trace, stream.metadata.get("baseTimeNanoseconds"))
    if isinstance(info, ExportInfo):
        _describe_export(path, info, stream.metadata.get(export_format.KEY))
        return trace
    builder.kinds.describe(trace)
    old_steps = trace.named(trace.operators, _OLD_STEP)  # Until 2022, annotations were written as operators.
    if old_steps.any():
        trace.ranges, trace.operators = joined([trace.ranges, trace.operators[old_steps]]), trace.operators[~old_steps]
    return trace


def _why_empty(path: Path, info: Info, metadata: dict[str, Any], kinds: Kinds) -> FlagprofError:
    head = Stream(path).head(1024)
    if found := next((what for sign, what in _LOOK_ALIKES.items() if re.search(sign, head)), None):
        return OtherOutputError(f"{path} is a timeline of {found}.")
    if kinds.unknown and "schemaVersion" not in metadata and not info.losses:
        refusal = OtherOutputError if rank_in_name(path) is None else NoDataError
        return refusal(
            f"{path} is a Chrome timeline, but not one of torch.profiler's or hipprof's, so flagprof cannot tell "
            "its kernels from its other events. Record with a profiler that flagprof reads."
        )
    cause = "it has no kernel, call, operator or range of torch.profiler's"
    error = no_data(path, info, cause, "Record it again")
    # A process that is no rank, such as vLLM's front end, leaves a whole and empty trace beside those of the ranks.
    no_rank = "schemaVersion" in metadata and "distributedInfo" not in metadata and rank_in_name(path) is None
    return OtherOutputError(str(error)) if no_rank and not info.losses else error


class _InexactError(ValueError):
    pass


class _Builder:
    """Turns runs of events into columns. A file is one process, whatever `pid` its events carry."""

    _fast = msgspec.json.Decoder(list[_Event[int | float]])
    _exact = msgspec.json.Decoder(list[_Event[Decimal]], strict=False)

    def __init__(self) -> None:
        self.strings = Strings()
        self.kinds = Kinds()
        self._lanes: dict[object, int] = {}
        self._details: dict[bytes, int] = {b"": NONE}
        self._needs_values = functools.cache(_WORK_NEEDS_VALUES.search)

    def decode(self, data: bytes) -> dict[str, Events]:
        try:
            return self._tables(self._fast.decode(data))
        except (msgspec.ValidationError, _InexactError):
            return self._tables(self._exact.decode(data))

    def convert(self, items: list[Any]) -> dict[str, Events]:
        try:
            given = [{key: value for key, value in item.items() if value is not None} for item in items]
            given = [item for item in given if not _is_unfinished_operator(item)]
            return self._tables(self._exact.decode(msgspec.json.encode(given)))
        except (RecursionError, OverflowError, AttributeError) as error:
            raise ValueError(error) from None

    def _tables(self, batch: list[_Event[Any]]) -> dict[str, Events]:
        by_category: dict[str | None, list[_Event[Any]]] = {}
        for category, run in itertools.groupby([event for event in batch if event.ph == "X"], _CATEGORY):
            by_category.setdefault(category, []).extend(run)
        by_table: dict[str, list[_Event[Any]]] = {}
        for category, found in by_category.items():
            table = self._table_of(category)
            self.kinds.note(category, table, found)
            if table:
                by_table.setdefault(table, []).extend(found)
        for event in [event for event in batch if event.ph in _OTHER_SPANS]:
            self.kinds.note(event.cat, None, [event])
        try:
            return {table: self._columns(table, found) for table, found in by_table.items()}
        except (ArithmeticError, TypeError) as error:
            raise ValueError(error) from None

    def _table_of(self, category: str | None) -> str | None:
        return table_of(category)

    def _columns(self, table: str, found: list[_Event[Any]]) -> Events:
        """A large trace has millions of events, so each column is one pass that stays in C where it can."""
        on_gpu = table in ("kernels", "copies")
        starts, durations = [event.ts for event in found], [event.dur for event in found]
        if on_gpu:
            starts, durations = ([time or 0 for time in times] for times in (starts, durations))
        columns: dict[str, Any] = {
            "start_ns": _nanoseconds(starts),
            "duration_ns": _nanoseconds(durations),
            "name": np.fromiter(map(self.strings.__getitem__, [event.name for event in found]), np.int32, len(found)),
        }
        args = [event.args for event in found]
        lanes = [each.stream for each in args] if on_gpu else [event.tid for event in found]
        lane_ids = {lane: self._lane(lane) for lane in set(lanes)}
        columns["lane"] = np.fromiter(map(lane_ids.__getitem__, lanes), np.int64, len(lanes))
        if table == "operators":
            if any(shaped := [each.shapes is not _NOTHING for each in args]):
                columns["detail"] = [self._detail(e) if has else NONE for e, has in zip(found, shaped, strict=True)]
        elif table != "ranges":
            columns["link"] = [NONE if each.correlation is None else each.correlation for each in args]
        if on_gpu:
            columns["graph"] = [each.graph or NONE for each in args]
        return events(len(found), **columns)

    def _lane(self, lane: int | str | None) -> int:
        if isinstance(lane, int) and abs(lane) < 2**63:
            return lane
        if isinstance(lane, str) and re.fullmatch("[0-9]{1,18}", lane):
            return int(lane)
        return self._lanes.setdefault(lane, -len(self._lanes) - 1)

    def _detail(self, event: _Event[Any]) -> int:
        args = event.args
        values = args.values if self._needs_values(event.name) else b""
        key = b"[%b,%b]%b" % (args.shapes, args.types or b"[]", values)
        if (index := self._details.get(key)) is None:
            text = b"[%b,%b]" % (args.shapes, _with_values(args.types or b"[]", values))
            index = self._details[key] = self.strings[msgspec.json.format(text, indent=0).decode(errors="replace")]
        return index


class _ExportBuilder(_Builder):
    """Here a `pid` is a process."""

    def _table_of(self, category: str | None) -> str | None:
        return "ranges" if category == export_format.STEP_CATEGORY else super()._table_of(category)

    def _columns(self, table: str, found: list[Any]) -> Events:
        rows = super()._columns(table, found)
        rows["process"] = [event.pid or 0 for event in found]
        if table not in ("kernels", "copies"):
            rows["lane"] //= export_format.TRACKS_PER_LANE
        if table == "ranges":
            rows["lane"][[event.cat == export_format.STEP_CATEGORY for event in found]] = STEP_LANE
        return rows


def _is_unfinished_operator(event: dict[str, Any]) -> bool:
    """Another thread was inside it as the profiler stopped. Its times are nonsense, and nothing is lost with it."""
    return event.get("cat") == "cpu_op" and False in (event.get("finished"), event.get("args", {}).get("finished"))


def _with_values(types: msgspec.Raw | bytes, values: msgspec.Raw | bytes) -> msgspec.Raw | bytes:
    """Strides and masks decide how much work equal shapes are, so they join the types, as in `ScalarList=[2, 2]`."""
    with contextlib.suppress(ValueError, RecursionError):
        pairs = zip(*(msgspec.json.decode(each, type=list[str]) for each in (types, values)), strict=True)
        return msgspec.json.encode([f"{kind}={value}" if value else kind for kind, value in pairs])
    return types


def _nanoseconds(microseconds: list[Any]) -> Integers:
    values = np.array(microseconds)
    if values.dtype == object:
        return np.array([round(_within_range(value) * 1000) for value in microseconds], np.int64)
    largest = _within_range(max(abs(int(values.max())), abs(int(values.min()))))
    if values.dtype.kind != "f":
        return values.astype(np.int64) * 1000
    if largest >= _EXACT_FLOAT_US:
        raise _InexactError
    whole = np.floor(values)
    result: Integers = whole.astype(np.int64) * 1000 + np.rint((values - whole) * 1000).astype(np.int64)
    return result


def _within_range(microseconds: Any) -> Any:
    if not abs(microseconds) < _MAX_US:
        raise ValueError("not a time")
    return microseconds


def _settle_times(trace: Trace, base_ns: object) -> None:
    """Mark the GPU records for which the tracer got no timing, and move the rest to the Unix epoch."""
    zero_is_a_time = not len(trace.calls) or trace.calls["start_ns"].min() < 10**9
    base_ns = int(base_ns) if isinstance(base_ns, (int, str)) and re.fullmatch("[0-3]?[0-9]{1,18}", str(base_ns)) else 0
    for name in TABLES:
        table = getattr(trace, name)
        start, duration = table["start_ns"], table["duration_ns"]
        untimed = (duration < 0) | ((start == 0) & ((duration == 0) | (not zero_is_a_time)))
        start += base_ns
        duration[duration < 0] = 0
        if name in ("kernels", "copies"):
            start[untimed], duration[untimed] = NONE, 0


def _describe(info: Info, metadata: dict[str, Any]) -> None:
    distributed = metadata.get("distributedInfo")
    if isinstance(distributed, dict):
        info.rank, info.world_size = (_count(distributed.get(key)) for key in ("rank", "world_size"))
    devices = metadata.get("deviceProperties")
    if isinstance(devices, list) and devices and isinstance(devices[0], dict):
        info.device = str(devices[0].get("name") or "") or None
    info.versions = {name: str(value) for name in _VERSIONS if (value := metadata.get(f"{name}_version"))}
    info.gpu_traced = bool(info.versions and info.device)
    for level in ("ERROR", "WARNING"):  # Kineto's log, which torch writes into the trace only up to 2.13.
        lines = metadata.get(level)
        dropped = filter(_DROPPED.search, map(str, lines if isinstance(lines, list) else ()))
        info.losses += without_repeats(f"the profiler reported: {line[:200]}" for line in dropped)


def _describe_export(path: Path, info: ExportInfo, about: object) -> None:
    info.ranks = export_format.read_header(about, path)
    for exported in info.ranks:
        if exported.summary.rank is not None:
            info.process_ranks |= dict.fromkeys(exported.pids, exported.summary.rank)


def _count(value: object) -> int | None:
    return int(str(value)) if re.fullmatch("[0-9]{1,6}", str(value)) else None
