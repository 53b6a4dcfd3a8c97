"""A trace as tables of events. Every format is read into this."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flagprof.enums import StrEnum
from flagprof.model.collectives import Group

Events = NDArray[Any]
"""A structured array of EVENT. For many rows, `take` and `compress` are several times faster than an index."""
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

NONE = -1
"""No link, no detail, and as `start_ns`, no timing."""
FAR_FUTURE_NS = 2**62
"""Later than any event, yet far from overflowing when a time is added or subtracted."""

EVENT = np.dtype(
    [
        ("start_ns", "i8"),
        ("duration_ns", "i8"),
        ("name", "i4"),  # An index into Trace.strings.
        ("process", "i4"),
        ("lane", "i8"),  # The thread of a host event, the stream of a GPU event.
        ("link", "i8"),  # Shared, within a process, by a call and the GPU work that it launched.
        ("graph", "i8"),  # The graph that a GPU event was replayed from, where the format tells.
        ("detail", "i4"),  # An index into Trace.strings: an operator's input shapes and types.
        ("device", "i4"),  # The device of a GPU event, by the file's number for it, where the format tells.
    ]
)
_DEFAULTS = {"link": NONE, "graph": NONE, "detail": NONE, "device": NONE}
TABLES = ("kernels", "copies", "calls", "ranges", "operators")

Syncs = NDArray[Any]
"""A structured array of SYNC."""
SYNC = np.dtype(
    [
        ("process", "i4"),
        ("link", "i8"),  # That of the waiting call in `calls`.
        ("stream", "i8"),  # The stream that waits, or that the host waits for, as `lane` in `kernels`. Else NONE.
        ("event_stream", "i8"),  # The stream on which the awaited event was recorded. Else NONE.
        ("event_link", "i8"),  # The link of the call that recorded that event. Else NONE.
    ]
)
Backwards = NDArray[Any]
"""A structured array of BACKWARD. Each row is one of autograd's backward functions, as it ran on the host."""
BACKWARD = np.dtype(
    [
        ("start_ns", "i8"),
        ("duration_ns", "i8"),
        ("process", "i4"),
        ("lane", "i8"),
        ("forward_lane", "i8"),  # The thread of the forward operator that made it.
        ("forward_ns", "i8"),  # That operator's start. NONE where the trace does not hold it.
    ]
)

OPAQUE_GRAPH = "[graph replay]"
"""In `copies`: a replay that was recorded as one row, with no kernels."""
PLACED_BY_RANGE = "[launch placed by range]"
PLACED_BY_TIME = "[launch placed by time]"
PLACED_BY_NUMBER = "[launch placed by step number]"
"""In `calls`: stand-ins, of no length, for launches that the file does not hold."""


def events(count: int = 0, **columns: Any) -> Events:
    """A table of `count` rows. Each column that is given is one value for all rows, or one for each."""
    table = np.zeros(count, EVENT)
    for name, values in (_DEFAULTS | columns).items():
        table[name] = values
    return table


def syncs(count: int = 0, **columns: Any) -> Syncs:
    """A table of `count` synchronisation records. The columns that are not given are NONE."""
    table = np.full(count, NONE, SYNC)
    for name, values in columns.items():
        table[name] = values
    return table


def ends(table: Events) -> Integers:
    result: Integers = table["start_ns"] + table["duration_ns"]
    return result


def where(table: Events, is_chosen: Mask) -> Events:
    """The chosen rows, only to be read: where that is all of them, it is the table itself and not a copy."""
    return table if is_chosen.all() else table.compress(is_chosen)


def distinct(values: Integers) -> Integers:
    """In rising order. `np.unique` takes ten times as long in NumPy 2.3 and later, and imports `numpy.ma`."""
    ordered = np.sort(values, axis=None)
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return ordered[is_first]


class Strings(dict[str, int]):
    """Gives each distinct text an index as it is looked up."""

    def __missing__(self, text: str) -> int:
        self[text] = index = len(self)
        return index


class Clock(StrEnum):
    """What `start_ns` counts from."""

    EPOCH = "epoch"
    BOOT = "boot"


class Content(StrEnum):
    """A kind of record that a trace may hold."""

    KERNELS = "kernels"
    COPIES = "copies"
    CALLS = "calls"
    RANGES = "ranges"
    OPERATORS = "operators"
    SHAPES = "shapes"
    """The input shapes and types of operators."""
    TOTALS = "totals"
    """Kernels' calls and times from a summary, with no timestamps."""


@dataclass
class Total:
    """One name's row in a summary."""

    name: str
    calls: int
    time_ns: int
    inclusive_ns: int | None = None
    """For a function of a call tree: its time with that of its callees, which `time_ns` lacks. None for a kernel."""


@dataclass
class Info:
    """What a file says about itself, and what its reader noticed."""

    format: str
    rank: int | None = None
    world_size: int | None = None
    device: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    clock: Clock = Clock.EPOCH
    gpu_traced: bool = False
    """A GPU tracer was on, so that finding no GPU activity is not simply a CPU run."""
    losses: list[str] = field(default_factory=list)
    """Signs that records are missing from the file as a whole."""
    doubts: list[str] = field(default_factory=list)
    """Reasons to suspect that, short of proof."""
    repairs: list[str] = field(default_factory=list)
    """What had to be mended to read it, with nothing left out."""
    drops: list[tuple[int, int]] | None = None
    """From a tracer that records no launches but counts what it drops: the times in which it dropped any."""
    counter_mode: bool = False
    warnings: list[str] = field(default_factory=list)
    blind_spots: list[str] = field(default_factory=list)
    """Why the file cannot show whether anything is missing."""
    partial_by_design: bool = False
    """The calls and the kernels were not recorded to match, so a launch with no kernel is no proof of loss."""
    totals: list[Total] = field(default_factory=list)
    """Kernels that are known from a summary alone, and so are in no table. Or the functions of a call tree."""
    elapsed_ns: int | None = None
    """In a call tree of wall time: how long its longest thread ran."""
    process_ranks: dict[int, int] = field(default_factory=dict)
    """Each process's rank, where a file holds several ranks."""
    groups: list[Group] = field(default_factory=list)
    """The process groups of the file's rank, where it lists them."""
    merged_processes: list[int] = field(default_factory=list)
    """The processes whose recordings were merged into this file, whether or not their ranks are known."""
    unread: list[str] = field(default_factory=list)
    """What the reader did not understand, and what may be a device's work."""
    is_mixed: bool = False
    """Events of several devices or ranks stand as those of one, and cannot be told apart."""
    absent_tables: list[str] = field(default_factory=list)
    """Tables that the file has no place for. Their being empty does not mean that nothing happened."""
    read_by: dict[str, int] = field(default_factory=dict)
    """The name and version of each reader that made the trace."""
    source_sizes: dict[str, int] | None = None
    """In a digest: the name and size of each file that it was made from. None where that was not recorded."""


@dataclass
class Trace:
    info: Info
    strings: list[str]
    kernels: Events = field(default_factory=events)
    copies: Events = field(default_factory=events)
    """GPU work other than kernels: copies, fills and opaque graph replays."""
    calls: Events = field(default_factory=events)
    """Runtime and driver calls, launches among them."""
    ranges: Events = field(default_factory=events)
    operators: Events = field(default_factory=events)
    syncs: Syncs = field(default_factory=syncs)
    """What the calls that wait were waiting for. Most tracers record that only when asked."""
    backwards: Backwards = field(default_factory=lambda: np.zeros(0, BACKWARD))

    def named(self, table: Events, pattern: re.Pattern[str]) -> Mask:
        """Which rows have a name in which the pattern is found."""
        matching = np.zeros(len(self.strings), bool)
        for index in self.name_indexes(table):
            matching[index] = pattern.search(self.strings[index]) is not None
        if not matching.any():
            return np.zeros(len(table), bool)
        result: Mask = matching[table["name"]]
        return result

    def name_indexes(self, table: Events) -> list[int]:
        """The distinct names in a table, as indexes into `strings`."""
        is_used = np.zeros(len(self.strings), bool)
        is_used[table["name"]] = True
        return [int(index) for index in np.flatnonzero(is_used)]

    def has_all_names(self) -> bool:
        """Whether every `name` and `detail` is an index into the strings, or NONE for a `detail`."""
        count = len(self.strings)
        for table in self.tables.values():
            is_named = (table["name"] >= 0) & (table["name"] < count)
            is_detailed = (table["detail"] >= NONE) & (table["detail"] < count)
            if not (is_named & is_detailed).all():
                return False
        return True

    def opaque_replays(self) -> Mask:
        """Which copies stand for a graph's replay."""
        return self.named(self.copies, re.compile(re.escape(OPAQUE_GRAPH)))

    def only(self, process: int) -> Trace:
        """The events of one process."""
        tables = {name: table[table["process"] == process] for name, table in self.tables.items()}
        info = dataclasses.replace(self.info, rank=self.info.process_ranks.get(process, self.info.rank))
        syncs = self.syncs[self.syncs["process"] == process]
        backwards = self.backwards[self.backwards["process"] == process]
        return Trace(info, self.strings, **tables, syncs=syncs, backwards=backwards)

    @property
    def tables(self) -> dict[str, Events]:
        return {name: getattr(self, name) for name in TABLES}

    @property
    def contents(self) -> frozenset[Content]:
        """The kinds of record of which it holds at least one."""
        found = {Content(name) for name, table in self.tables.items() if len(table)}
        if (self.operators["detail"] != NONE).any():
            found.add(Content.SHAPES)
        if self.info.totals:
            found.add(Content.TOTALS)
        return frozenset(found)

    @property
    def is_empty(self) -> bool:
        return not self.contents

    @property
    def is_call_tree(self) -> bool:
        """Whether its totals are of functions, and not of kernels."""
        return any(total.inclusive_ns is not None for total in self.info.totals)

    @property
    def has_gpu_work(self) -> bool:
        return bool(len(self.kernels) or len(self.copies) or (self.info.totals and not self.is_call_tree))


def joined(parts: Iterable[Events]) -> Events:
    """Joined as plain bytes, which is several times faster than field by field."""
    return np.concatenate([np.ascontiguousarray(part).view(np.uint8) for part in (events(), *parts)]).view(EVENT)
