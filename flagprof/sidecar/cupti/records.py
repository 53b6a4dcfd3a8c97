"""Decode the activity buffers of CUPTI 13.0."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from flagprof.model.events import NONE, Events, Strings, events

IS_COPY = -2
"""In `detail`: the record is of a copy or a fill, not of a kernel."""


@dataclass(frozen=True)
class _Layout:
    """The size of one kind of activity record, and the byte offsets of the fields that are read."""

    size: int
    start: int
    end: int
    stream: int
    correlation: int
    graph: int
    name_pointer: int | None = None
    label: str = ""
    """The name of a record that has none of its own."""

    @functools.cached_property
    def fields(self) -> struct.Struct:
        """Unpacks start, end, stream, correlation and graph, which lie in that order in every kind."""
        layout = "<"
        for offset, code in (
            (self.start, "Q"),
            (self.end, "Q"),
            (self.stream, "I"),
            (self.correlation, "I"),
            (self.graph, "I"),
        ):
            padding = offset - struct.calcsize(layout)
            layout += f"{padding}x{code}"
        return struct.Struct(layout)


# The values of CUpti_ActivityKind.
_MEMCPY = 1
_MEMSET = 2
_KERNEL = 10
_PEER_MEMCPY = 22
_LAYOUTS = {
    _KERNEL: _Layout(size=216, start=16, end=24, stream=48, correlation=92, graph=156, name_pointer=104),
    _MEMCPY: _Layout(size=96, start=16, end=24, stream=40, correlation=44, graph=72, label="Memcpy"),
    _PEER_MEMCPY: _Layout(size=96, start=16, end=24, stream=40, correlation=60, graph=80, label="Memcpy PtoP"),
    _MEMSET: _Layout(size=88, start=16, end=24, stream=40, correlation=44, graph=72, label="Memset"),
}
_KIND = struct.Struct("<I")
_POINTER = struct.Struct("<Q")


def decode(buffer: bytes | memoryview, name_at: Callable[[int], int], strings: Strings) -> tuple[Events, bool]:
    """The records, and whether all could be read. `name_at` turns the address of a name into its index."""
    rows = []
    offset = 0
    while offset + _KIND.size <= len(buffer):
        (kind,) = _KIND.unpack_from(buffer, offset)
        layout = _LAYOUTS.get(kind)
        if layout is None or offset + layout.size > len(buffer):
            break
        if layout.name_pointer is None:
            name = strings[layout.label]
        else:
            (address,) = _POINTER.unpack_from(buffer, offset + layout.name_pointer)
            name = name_at(address)
        rows.append((*layout.fields.unpack_from(buffer, offset), name, kind))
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
        detail=np.where(kinds == _KERNEL, NONE, IS_COPY),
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
