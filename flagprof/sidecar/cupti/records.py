"""Decode CUPTI's activity buffers."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from flagprof.model.cupti import KINDS, RecordKind, Sizes
from flagprof.model.events import NONE, Events, Strings, events

IS_COPY = -2
"""In `detail`: the record is of a copy or a fill, not of a kernel."""
_COLUMNS = {"start": "Q", "end": "Q", "streamId": "I", "correlationId": "I", "graphId": "I"}
"""The fields that every kind has, with their formats. They lie in this order."""
_KIND = struct.Struct("<I")
_POINTER = struct.Struct("<Q")


@dataclass(frozen=True)
class _Layout:
    size: int
    columns: struct.Struct
    name_offset: int | None
    label: str


@functools.cache
def _layouts(sizes: Sizes) -> dict[int, _Layout]:
    """By the number of their kind."""
    return {
        kind.number: _Layout(getattr(sizes, name), _columns_of(kind), kind.offsets.get("name"), kind.label)
        for name, kind in KINDS.items()
    }


def _columns_of(kind: RecordKind) -> struct.Struct:
    layout = "<"
    for field, code in _COLUMNS.items():
        padding = kind.offsets[field] - struct.calcsize(layout)
        layout += f"{padding}x{code}"
    return struct.Struct(layout)


def decode(
    buffer: bytes | memoryview, sizes: Sizes, name_at: Callable[[int], int], strings: Strings
) -> tuple[Events, bool]:
    """The records, and whether all could be read. `name_at` turns the address of a name into its index."""
    layouts = _layouts(sizes)
    rows = []
    offset = 0
    while offset + _KIND.size <= len(buffer):
        (kind,) = _KIND.unpack_from(buffer, offset)
        layout = layouts.get(kind)
        if layout is None or offset + layout.size > len(buffer):
            break
        if layout.name_offset is None:
            name = strings[layout.label]
        else:
            (address,) = _POINTER.unpack_from(buffer, offset + layout.name_offset)
            name = name_at(address)
        rows.append((*layout.columns.unpack_from(buffer, offset), name, kind))
        offset += layout.size

    columns = np.array(rows, np.uint64).reshape(-1, 7).astype(np.int64).T
    start, end, stream, correlation, graph, names, kinds = columns
    is_timed = (start > 0) & (end >= start)
    table = events(
        len(rows),
        start_ns=np.where(is_timed, start, NONE),
        duration_ns=np.where(is_timed, end - start, 0),
        name=names,
        lane=stream,
        link=correlation,
        graph=np.where(graph > 0, graph, NONE),
        detail=np.where(kinds == KINDS["kernel"].number, NONE, IS_COPY),
    )
    return table, offset == len(buffer)


def demangle(name: bytes) -> str:
    """As torch.profiler does, so that the two give the same names."""
    if not name.startswith(b"_Z") or not (pointer := _demangler()(name, None, None, None)):
        return name.decode(errors="replace")
    text = ctypes.string_at(pointer).decode(errors="replace")
    ctypes.CDLL(None).free(ctypes.c_void_p(pointer))
    return text


@functools.cache
def _demangler() -> Any:
    function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    function.restype = ctypes.c_void_p
    return function
