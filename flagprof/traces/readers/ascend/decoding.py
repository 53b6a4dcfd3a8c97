"""Turn runs of the events of `trace_view.json` into tables. What each one is can be told only at the file's end."""

from __future__ import annotations

import re
from collections import defaultdict
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec
import numpy as np

from flagprof.model.charges import TORCH_MODULE_PREFIX
from flagprof.model.events import NONE, Events, Strings, events
from flagprof.traces.rows import MAX_NS, known_id

OPERATORS = "cpu_op"
ENQUEUES = "enqueue"
DEQUEUES = "dequeue"
RANGES = "ranges"
SPANS = "spans"
"""The events with no category: CANN's calls, the device's tasks, and what was derived from those."""
LAUNCH_STARTS = "HostToDevice s"
LAUNCH_ENDS = "HostToDevice f"
"""The two ends of the arrows from CANN's launches to their tasks."""
OPERATOR_STARTS = "async_npu s"
OPERATOR_ENDS = "async_npu f"
"""The two ends of the arrows from operators to their tasks."""

_ARROWS = ("HostToDevice", "async_npu")
_NO_WORK = ("python_function", "async_task_queue", "fwdbwd")
_SEPARATOR = re.compile(r";\s*")
_SHAPE = re.compile(r"[0-9]{1,18}(?:,[0-9]{1,18})*")
_COLUMNS = ("start_ns", "duration_ns", "name", "process", "lane", "link", "graph", "detail")
_MAX_US = MAX_NS // 1000

_Scalar = int | float | str | None
_Row = tuple[int, int, int, int, int, int, int, int]


class _Args(msgspec.Struct, gc=False, frozen=True):
    name: Any = None
    labels: Any = None
    correlation_id: Any = None
    connection_id: Any = None
    shapes: Any = msgspec.field(default=None, name="Input Dims")
    types: Any = msgspec.field(default=None, name="Input type")
    sequence_number: Any = msgspec.field(default=None, name="Sequence number")
    forward_thread: Any = msgspec.field(default=None, name="Fwd thread id")
    task_type: Any = msgspec.field(default=None, name="Task Type")
    task: Any = msgspec.field(default=None, name="Task Id")
    model: Any = msgspec.field(default=None, name="Model Id")
    # A collective has these.
    count: Any = None
    data_type: Any = None
    rank_size: Any = None
    # Each of the tasks that a collective is made of has this.
    part_type: Any = msgspec.field(default=None, name="task type")


class _Event(msgspec.Struct, gc=False):
    ph: str
    cat: str | None = None
    name: str = ""
    pid: _Scalar = None
    tid: _Scalar = None
    id: _Scalar = None
    ts: Decimal | None = None
    dur: Decimal | None = None
    args: _Args | None = None


class Facts(NamedTuple):
    """What a span's arguments say. Spans that say the same share one."""

    task_type: str | None
    is_part: bool
    """It lies within another: a step of a collective, or a phase of a fused kernel."""
    is_of_a_graph: bool
    elements: int
    data_type: str
    group_size: int


_DECODER = msgspec.json.Decoder(list[_Event])
_NO_ARGS = _Args()


class _Numbers(dict[Any, int]):
    def __missing__(self, key: object) -> int:
        self[key] = number = len(self)
        return number


class Decoder:
    """In its tables, `process` is a number from `pids`, and a span's `detail` is one from `facts`.

    `link` is an arrow's id, a span's connection, a queue's correlation id, or an operator's sequence number.
    """

    def __init__(self) -> None:
        self.strings = Strings()
        self.pids = _Numbers()
        self.facts = _Numbers()
        self.process_names: dict[int, str] = {}
        self.process_labels: dict[int, str] = {}
        self.thread_names: dict[tuple[int, int], str] = {}
        self.other_categories: defaultdict[str, set[int]] = defaultdict(set)
        """Those that are not understood, each with the processes that have such events."""
        self._named_lanes = _Numbers()
        self._arrows = _Numbers()
        self._details: dict[tuple[str, str], int] = {}

    def decode(self, data: bytes) -> dict[str, Events]:
        """From the bytes of a JSON array."""
        rows: defaultdict[str, list[_Row]] = defaultdict(list)
        try:
            for event in _DECODER.decode(data):
                if event.ph == "X":
                    self._add_span(event, rows)
                elif event.ph in ("s", "f") and event.cat in _ARROWS:
                    rows[f"{event.cat} {event.ph}"].append(self._row(event, link=self._arrow(event.id)))
                elif event.ph == "M":
                    self._note_name(event)
                elif event.ph in ("B", "b", "S"):
                    self.other_categories[event.cat or "none"].add(self._process(event))
            return {table: _table(own) for table, own in rows.items()}
        except ArithmeticError as error:
            raise ValueError(error) from None

    def convert(self, items: list[Any]) -> dict[str, Events]:
        """From events that were salvaged one by one, as dicts."""
        try:
            return self.decode(msgspec.json.encode(items))
        except (RecursionError, OverflowError) as error:
            raise ValueError(error) from None

    def _add_span(self, event: _Event, rows: defaultdict[str, list[_Row]]) -> None:
        args = event.args or _NO_ARGS
        category = event.cat
        if not category:
            rows[SPANS].append(self._row(event, _id(args.connection_id), detail=self.facts[_facts(args)]))
        elif category == OPERATORS:
            numbers = _id(args.sequence_number), _id(args.forward_thread)
            rows[OPERATORS].append(self._row(event, *numbers, detail=self._inputs(args)))
        elif category in (ENQUEUES, DEQUEUES):
            rows[category].append(self._row(event, _id(args.correlation_id)))
        elif category in ("GC", "user_annotation") or event.name.startswith(TORCH_MODULE_PREFIX):
            rows[RANGES].append(self._row(event))
        elif category not in _NO_WORK:
            self.other_categories[category].add(self._process(event))

    def _row(self, event: _Event, link: int = NONE, graph: int = NONE, detail: int = NONE) -> _Row:
        name = self.strings[event.name] if event.ph == "X" else NONE  # Each arrow has a name of its own.
        times_ns = _nanoseconds(event.ts), _nanoseconds(event.dur)
        return *times_ns, name, self._process(event), self._lane(event.tid), link, graph, detail

    def _process(self, event: _Event) -> int:
        return self.pids[_plain(event.pid)]

    def _arrow(self, arrow_id: _Scalar) -> int:
        number = _plain(arrow_id)
        if isinstance(number, int) and 0 <= number < 2**63:
            return number
        return -self._arrows[number] - 2

    def _lane(self, tid: _Scalar) -> int:
        number = _plain(tid)
        if isinstance(number, int) and 0 <= number < 2**32:
            return number
        return -self._named_lanes[number] - 2

    def _note_name(self, event: _Event) -> None:
        args = event.args or _NO_ARGS
        process = self._process(event)
        if event.name == "process_name":
            self.process_names[process] = str(args.name)
        elif event.name == "process_labels":
            self.process_labels[process] = str(args.labels)
        elif event.name == "thread_name":
            self.thread_names[process, self._lane(event.tid)] = str(args.name)

    def _inputs(self, args: _Args) -> int:
        """The index of the string with an operator's shapes and types, in the form that torch.profiler's have."""
        if not isinstance(args.shapes, str) or not isinstance(args.types, str):
            return NONE
        key = args.shapes, args.types
        if key not in self._details:
            texts, types = (_SEPARATOR.split(text) for text in key)
            shapes = [list(map(int, text.split(","))) if _SHAPE.fullmatch(text) else [] for text in texts]
            self._details[key] = self.strings[msgspec.json.encode([shapes, types]).decode()]
        return self._details[key]


def _plain(value: object) -> object:
    """An integer that was written as text or with a point is an integer all the same."""
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) <= 20:
        return int(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def _id(value: object) -> int:
    """NONE for what stands for none, which is -1 with or without its sign."""
    return NONE if value is None else known_id(_plain(value))


def _facts(args: _Args) -> Facts:
    is_phase = args.task_type is None and args.task is not None and args.connection_id is None
    return Facts(
        task_type=None if args.task_type is None else str(args.task_type),
        is_part=is_phase or args.part_type is not None,
        is_of_a_graph=_id(args.model) != NONE,
        elements=_id(args.count),
        data_type=str(args.data_type),
        group_size=_id(args.rank_size),
    )


def _nanoseconds(microseconds: Decimal | None) -> int:
    if microseconds is None:
        return 0
    if not abs(microseconds) < _MAX_US:
        raise ValueError("not a time")
    return round(microseconds * 1000)


def _table(rows: list[_Row]) -> Events:
    return events(len(rows), **dict(zip(_COLUMNS, np.array(rows, np.int64).T, strict=True)))
