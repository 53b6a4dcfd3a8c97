"""Turn runs of torch.profiler's events into tables.

A large trace has millions of events, so each column is made in one pass that stays in C where it can.
"""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from decimal import Decimal
from typing import Any

import msgspec
import numpy as np

from flagprof.model.events import NONE, Content, Events, Integers, Strings, events
from flagprof.model.exported import STEP_LANE
from flagprof.store import export as export_format
from flagprof.traces.readers.kineto import autograd, collectives, syncs
from flagprof.traces.readers.kineto.categories import PYTHON_CALL, Census, modules_among, table_of
from flagprof.traces.readers.kineto.schema import ABSENT, Event
from flagprof.traces.rows import GPU_TABLES, MAX_NS, Devices

_OTHER_SPAN_PHASES = frozenset("BbS")
"""The other ways in which Chrome's format begins something that lasts. Kineto uses none of them."""
_WORK_DEPENDS_ON_VALUES = re.compile(r"conv(?!ert)|attention|attn")
_NS_PER_US = 1000
_EXACT_FLOAT_US = 2**43  # Below this, a double tells nanoseconds apart.
_MAX_US = MAX_NS // _NS_PER_US

_FAST_DECODER = msgspec.json.Decoder(list[Event[int | float]])
_EXACT_DECODER = msgspec.json.Decoder(list[Event[Decimal]], strict=False)


class _InexactError(ValueError):
    """A time is too large for a double to hold its nanoseconds."""


class TableBuilder:
    """Gives each run of events as tables, by their names. It takes a file for one process."""

    tells_processes_apart = False

    def __init__(self) -> None:
        self.strings = Strings()
        self.census = Census()
        self.named_lanes: dict[int | str | None, int] = {}
        self.devices = Devices()
        self._details: dict[bytes, int] = {}
        self._work_depends_on_values = functools.cache(_WORK_DEPENDS_ON_VALUES.search)

    def decode(self, data: bytes) -> dict[str, Events]:
        """From the bytes of a JSON array."""
        try:
            return self._tables(_FAST_DECODER.decode(data))
        except (msgspec.ValidationError, _InexactError):
            return self._tables(_EXACT_DECODER.decode(data))

    def convert(self, items: list[Any]) -> dict[str, Events]:
        """From events that were salvaged one by one, as dicts."""
        try:
            without_nulls = [{key: value for key, value in item.items() if value is not None} for item in items]
            finished = [item for item in without_nulls if not _is_unfinished_operator(item)]
            return self._tables(_EXACT_DECODER.decode(msgspec.json.encode(finished)))
        except (RecursionError, OverflowError, AttributeError) as error:
            raise ValueError(error) from None

    def _tables(self, batch: list[Event[Any]]) -> dict[str, Events]:
        by_category: defaultdict[str | None, list[Event[Any]]] = defaultdict(list)
        other_spans = []
        for event in batch:
            if event.ph == "X":
                by_category[event.cat].append(event)
            elif event.ph in _OTHER_SPAN_PHASES:
                other_spans.append(event)
        by_table: dict[Content, list[Event[Any]]] = {}
        for category, found in by_category.items():
            table = self._table_of(category)
            self.census.note(category, table, found)
            if table:
                by_table.setdefault(table, []).extend(found)
        if modules := modules_among(by_category.get(PYTHON_CALL, ())):
            by_table.setdefault(Content.RANGES, []).extend(modules)
        for event in other_spans:
            self.census.note(event.cat, None, [event])
        try:
            tables: dict[str, Events] = {table: self._rows(table, found) for table, found in by_table.items()}
            if collectives.RECORD_NAME in self.strings and Content.OPERATORS in tables:
                tables[collectives.RECORDS] = self._records(by_table[Content.OPERATORS], tables[Content.OPERATORS])
            if Content.OPERATORS in tables:
                tables[autograd.RECORDS] = autograd.numbered(by_table[Content.OPERATORS], tables[Content.OPERATORS])
            if waits := by_category.get(syncs.CATEGORY):
                tables[syncs.RECORDS] = syncs.rows(waits, _nanoseconds([event.ts or 0 for event in waits]))
            return tables
        except (ArithmeticError, TypeError) as error:
            raise ValueError(error) from None

    def _records(self, operators: list[Event[Any]], rows: Events) -> Events:
        """The operators that record a collective, each named by its label."""
        chosen = np.flatnonzero(rows["name"] == self.strings[collectives.RECORD_NAME])
        labels = {row: collectives.label_of(operators[row].args) for row in chosen.tolist()}
        names = {row: self.strings[label] for row, label in labels.items() if label}
        records: Events = rows[list(names)]
        records["name"] = list(names.values())
        records["detail"] = NONE
        return records

    def _table_of(self, category: str | None) -> Content | None:
        return table_of(category)

    def _rows(self, table: Content, found: list[Event[Any]]) -> Events:
        if table in GPU_TABLES:
            return self._gpu_rows(found)
        return self._host_rows(table, found)

    def _gpu_rows(self, found: list[Event[Any]]) -> Events:
        """GPU work with no timing still counts."""
        return events(
            len(found),
            start_ns=_nanoseconds([event.ts or 0 for event in found]),
            duration_ns=_nanoseconds([event.dur or 0 for event in found]),
            name=self._names(found),
            lane=self._lanes([event.tid if event.args.stream is None else event.args.stream for event in found]),
            link=_links(found),
            graph=[event.args.graph or NONE for event in found],
            device=self._devices_of(found),
        )

    def _devices_of(self, found: list[Event[Any]]) -> list[int]:
        devices = [event.args.device for event in found]
        if devices.count(None) == len(devices):  # The pid of a GPU's event is its device too.
            devices = [event.pid for event in found]
        return [self.devices[device] for device in devices]

    def _host_rows(self, table: Content, found: list[Event[Any]]) -> Events:
        rows = events(
            len(found),
            start_ns=_nanoseconds([event.ts for event in found]),
            duration_ns=_nanoseconds([event.dur for event in found]),
            name=self._names(found),
            lane=self._lanes([event.tid for event in found]),
        )
        if table is Content.CALLS:
            rows["link"] = _links(found)
        elif table is Content.OPERATORS:
            with_shapes = [index for index, event in enumerate(found) if event.args.shapes is not ABSENT]
            rows["detail"][with_shapes] = [self._detail(found[index]) for index in with_shapes]
        return rows

    def _names(self, found: list[Event[Any]]) -> Integers:
        return np.fromiter(map(self.strings.__getitem__, [event.name for event in found]), np.int64, len(found))

    def _lanes(self, lanes: list[int | str | None]) -> Integers:
        numbers = {lane: self.lane_number(lane) for lane in set(lanes)}
        return np.fromiter(map(numbers.__getitem__, lanes), np.int64, len(lanes))

    def lane_number(self, lane: int | str | None) -> int:
        """A thread or stream that has a name in place of a number gets a negative number."""
        if isinstance(lane, int) and abs(lane) < 2**63:
            return lane
        if isinstance(lane, str) and re.fullmatch("[0-9]{1,18}", lane):
            return int(lane)
        return self.named_lanes.setdefault(lane, -len(self.named_lanes) - 1)

    def _detail(self, event: Event[Any]) -> int:
        """The index of the string that holds an operator's input shapes and types."""
        args = event.args
        types = args.types or b"[]"
        values = args.values if self._work_depends_on_values(event.name) else b""
        key = b"[%b,%b]%b" % (args.shapes, types, values)
        index = self._details.get(key)
        if index is None:
            detail = b"[%b,%b]" % (args.shapes, _with_values(types, values))
            index = self.strings[msgspec.json.format(detail, indent=0).decode(errors="replace")]
            self._details[key] = index
        return index


class ExportTableBuilder(TableBuilder):
    """For flagprof's own timelines, in which each `pid` is a process and steps have a category of their own."""

    tells_processes_apart = True

    def _table_of(self, category: str | None) -> Content | None:
        if category == export_format.STEP_CATEGORY:
            return Content.RANGES
        return super()._table_of(category)

    def _rows(self, table: Content, found: list[Event[Any]]) -> Events:
        rows = super()._rows(table, found)
        rows["process"] = [event.pid or 0 for event in found]
        rows["device"] = NONE
        if table not in GPU_TABLES:
            rows["lane"] //= export_format.TRACKS_PER_LANE
        if table is Content.RANGES:
            is_step = [event.cat == export_format.STEP_CATEGORY for event in found]
            rows["lane"][is_step] = STEP_LANE
        return rows


def _links(found: list[Event[Any]]) -> list[int]:
    return [NONE if event.args.correlation is None else event.args.correlation for event in found]


def _is_unfinished_operator(event: dict[str, Any]) -> bool:
    """Another thread was inside it as the profiler stopped. Its times are nonsense, and nothing is lost with it."""
    if event.get("cat") != "cpu_op":
        return False
    flags = (event.get("finished"), event.get("args", {}).get("finished"))
    return False in flags


def _with_values(types: msgspec.Raw | bytes, values: msgspec.Raw | bytes) -> msgspec.Raw | bytes:
    """Strides and masks decide how much work equal shapes are, so they join the types, as in `ScalarList=[2, 2]`."""
    try:
        type_names = msgspec.json.decode(types, type=list[str])
        pairs = zip(type_names, msgspec.json.decode(values, type=list[str]), strict=True)
        return msgspec.json.encode([f"{name}={value}" if value else name for name, value in pairs])
    except (ValueError, RecursionError):
        return types


def _nanoseconds(microseconds: list[Any]) -> Integers:
    values = np.array(microseconds)
    if values.dtype == object:  # Decimals, or integers beyond 64 bits.
        return np.array([round(_within_range(value) * _NS_PER_US) for value in microseconds], np.int64)
    largest = _within_range(max(abs(int(values.max())), abs(int(values.min()))))
    if values.dtype.kind != "f":
        return values.astype(np.int64) * _NS_PER_US
    if largest >= _EXACT_FLOAT_US:
        raise _InexactError
    whole = np.floor(values)
    result: Integers = whole.astype(np.int64) * _NS_PER_US + np.rint((values - whole) * _NS_PER_US).astype(np.int64)
    return result


def _within_range(microseconds: Any) -> Any:
    if not abs(microseconds) < _MAX_US:
        raise ValueError("not a time")
    return microseconds
