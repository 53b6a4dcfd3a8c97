"""A rank's step records as columns. A watched rank has millions, which would not fit in memory as objects."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import chain, islice
from operator import attrgetter
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from flagprof.model.events import Integers, Strings
from flagprof.model.records import DeviceRecord, StepRecord

ABSENT = -(2**63)
"""In a column, this stands for None."""


@dataclass
class NamedTimes:
    """For each row, a few times by name. Those of row `r` are the entries from `starts[r]` to `starts[r + 1]`."""

    names: list[str]
    starts: NDArray[np.intc]
    name: NDArray[np.intc]
    time_ns: Integers

    def at(self, rows: Integers) -> list[dict[str, int]]:
        lengths = self.starts[rows + 1] - self.starts[rows]
        # Each row's entries follow those of the row before it.
        entries = np.repeat(self.starts[rows + 1] - lengths.cumsum(), lengths) + np.arange(lengths.sum())
        names = map(self.names.__getitem__, self.name[entries].tolist())
        pairs = zip(names, self.time_ns[entries].tolist(), strict=True)
        return [dict(islice(pairs, length)) for length in lengths.tolist()]

    def column(self, name: str, absent: int = 0) -> Integers:
        """Each row's time of this name."""
        times_ns = np.full(len(self.starts) - 1, absent, np.int64)
        if name in self.names:
            entries = np.flatnonzero(self.name == self.names.index(name))
            times_ns[np.searchsorted(self.starts, entries, side="right") - 1] = self.time_ns[entries]
        return times_ns

    def sums(self, rows: Integers) -> dict[str, int]:
        """By name, over these rows. A name that none of them has is left out."""
        is_chosen = np.zeros(len(self.starts) - 1, bool)
        is_chosen[rows] = True
        of_chosen = np.repeat(is_chosen, np.diff(self.starts))
        sums_ns = {}
        for index, name in enumerate(self.names):
            entries = of_chosen & (self.name == index)
            if entries.any():
                sums_ns[name] = int(self.time_ns[entries].sum())
        return sums_ns

    def totals(self) -> Integers:
        """Each row's sum."""
        totals_ns = np.zeros(len(self.starts) - 1, np.int64)
        has_any = self.starts[:-1] < self.starts[1:]
        totals_ns[has_any] = np.add.reduceat(self.time_ns, self.starts[:-1][has_any])
        return totals_ns


@dataclass
class StepColumns:
    """The fields of `StepRecord` but `capture`, with the rows in the order in which they were written."""

    step: Integers
    start_ns: Integers
    boot_ns: Integers
    host_ns: Integers
    forward_cpu_ns: Integers
    gc_ns: Integers
    inside_ns: NamedTimes
    before_ns: NamedTimes

    def records(self, rows: Integers) -> list[StepRecord]:
        columns = (
            figures(self.step, rows),
            figures(self.start_ns, rows),
            figures(self.boot_ns, rows),
            figures(self.host_ns, rows),
            [None] * len(rows),
            [times or None for times in self.inside_ns.at(rows)],
            [times or None for times in self.before_ns.at(rows)],
            figures(self.forward_cpu_ns, rows),
            figures(self.gc_ns, rows),
        )
        return list(map(StepRecord, *columns))


@dataclass
class DeviceColumns:
    """The fields of `DeviceRecord`."""

    step: Integers
    backlog_ns: Integers
    peak_bytes: Integers
    inside_ns: NamedTimes

    def records(self, rows: Integers) -> list[DeviceRecord]:
        columns = (
            figures(self.step, rows),
            self.inside_ns.at(rows),
            figures(self.backlog_ns, rows),
            figures(self.peak_bytes, rows),
        )
        return list(map(DeviceRecord, *columns))


Columns = TypeVar("Columns", StepColumns, DeviceColumns)


def figures(column: Integers, rows: Integers) -> list[Any]:
    """With None for what is absent."""
    return [None if figure == ABSENT else figure for figure in column[rows].tolist()]


class ColumnsBuilder(Generic[Columns]):
    """Takes records in batches, so that only one batch of them is in memory."""

    def __init__(self, kind: type[Columns]) -> None:
        self._kind: type[Columns] = kind
        self._columns: dict[str, Any] = {
            each.name: _TimesBuilder() if each.type == NamedTimes.__name__ else _NumbersBuilder()
            for each in fields(kind)
        }

    def add(self, records: Sequence[object]) -> None:
        """They have an attribute for each of the columns."""
        if not records:
            return
        for name, column in self._columns.items():
            column.add(list(map(attrgetter(name), records)))

    def extend(self, later: ColumnsBuilder[Columns]) -> None:
        for name, column in self._columns.items():
            column.extend(later._columns[name])

    def build(self) -> Columns:
        return self._kind(**{name: column.build() for name, column in self._columns.items()})


class _NumbersBuilder:
    def __init__(self) -> None:
        self._numbers = array("q")

    def add(self, numbers: list[Any]) -> None:
        try:
            self._numbers.fromlist(numbers)
        except TypeError:
            self._numbers.fromlist([ABSENT if number is None else number for number in numbers])

    def extend(self, later: _NumbersBuilder) -> None:
        self._numbers += later._numbers

    def build(self) -> Integers:
        return np.frombuffer(self._numbers, np.int64)


class _TimesBuilder:
    def __init__(self) -> None:
        self._names = Strings()
        self._lengths = array("i", [0])
        self._name = array("i")
        self._time_ns = array("q")

    def add(self, rows: list[Any]) -> None:
        times = [row or {} for row in rows]
        self._lengths.fromlist(list(map(len, times)))
        self._name.fromlist(list(map(self._names.__getitem__, chain.from_iterable(times))))
        self._time_ns.fromlist(list(chain.from_iterable(map(dict.values, times))))

    def extend(self, later: _TimesBuilder) -> None:
        our_indexes = np.array([self._names[name] for name in later._names], np.intc)
        self._lengths += later._lengths[1:]
        self._name.frombytes(our_indexes[np.frombuffer(later._name, np.intc)].tobytes())
        self._time_ns += later._time_ns

    def build(self) -> NamedTimes:
        starts = np.frombuffer(self._lengths, np.intc).cumsum(dtype=np.intc)
        name = np.frombuffer(self._name, np.intc)
        return NamedTimes(list(self._names), starts, name, np.frombuffer(self._time_ns, np.int64))
