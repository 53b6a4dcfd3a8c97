"""Take over the tables that a forked copy of a builder made, exactly as if the builder had made them itself."""

from __future__ import annotations

import itertools
from array import array
from typing import NamedTuple

import numpy as np

from flagprof.model.events import NONE, Events
from flagprof.traces.io.json_events import Sharing
from flagprof.traces.readers.kineto import syncs
from flagprof.traces.readers.kineto.categories import Census
from flagprof.traces.readers.kineto.columns import TableBuilder


class _Decoded(NamedTuple):
    """One run's tables, with what the copy's numbers in them stand for."""

    tables: dict[str, Events]
    census: Census
    new_strings: list[str]
    """Those that it has added since its last result."""
    named_lanes: dict[int | str | None, int]
    devices: dict[object, int]


class _Copy:
    """The side of the forked process."""

    def __init__(self, builder: TableBuilder) -> None:
        self._builder = builder
        self._strings_told = 0

    def decode(self, run: bytes) -> _Decoded | None:
        builder = self._builder
        builder.census = Census()
        try:
            tables = builder.decode(run)
        except (ValueError, RecursionError):
            return None
        newest_first = itertools.islice(reversed(builder.strings), len(builder.strings) - self._strings_told)
        new_strings = list(newest_first)[::-1]
        self._strings_told = len(builder.strings)
        return _Decoded(tables, builder.census, new_strings, builder.named_lanes, dict(builder.devices))


class _Original:
    def __init__(self, builder: TableBuilder) -> None:
        self._builder = builder
        self._indexes = array("q")
        """For each of the copy's strings, its index here."""

    def adopt(self, decoded: _Decoded) -> dict[str, Events] | None:
        """None where the two have made up different numbers for a lane or a device."""
        builder = self._builder
        self._indexes.extend(builder.strings[text] for text in decoded.new_strings)
        if any(builder.lane_number(lane) != number for lane, number in decoded.named_lanes.items()):
            return None
        if any(builder.devices[name] != number for name, number in decoded.devices.items()):
            return None
        builder.census.add(decoded.census)
        indexes = np.frombuffer(self._indexes, np.int64)
        for name, table in decoded.tables.items():
            if name != syncs.RECORDS:
                table["name"] = indexes[table["name"]]
                table["detail"] = np.where(table["detail"] == NONE, NONE, indexes[table["detail"]])
        return decoded.tables


def sharing_of(builder: TableBuilder) -> Sharing[dict[str, Events]]:
    return Sharing(_Copy(builder).decode, _Original(builder).adopt)
