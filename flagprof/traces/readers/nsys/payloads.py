"""The payloads of NVTX ranges, which an export holds as JSON with `--include-json`, or raw with `--include-blobs`."""

from __future__ import annotations

import json
import struct
from collections import defaultdict
from typing import NamedTuple

from flagprof.traces.io.database import Database

_HEADER = struct.Struct("<QQQQ")
"""The number of payloads, and the first one's schema, size and offset."""
_INTEGER_TYPES = {5: struct.Struct("<i"), 18: struct.Struct("<Q"), 22: struct.Struct("<Q")}
"""NVTX's numbers for int, uint64_t and size_t."""


class _Field(NamedTuple):
    name: str
    layout: struct.Struct
    offset: int


class Payloads:
    def __init__(self, database: Database) -> None:
        self._schemas: defaultdict[tuple[object, object], list[_Field]] = defaultdict(list)
        entries = database.rows("NVTX_PAYLOAD_SCHEMA_ENTRIES", "", "domainId schemaId idx type name offset")
        for domain, schema, position, kind, name, offset in entries:
            if position == 0 and offset is None:  # nsys writes a 0 as null.
                offset = 0
            if kind in _INTEGER_TYPES and isinstance(offset, int) and offset >= 0:
                self._schemas[domain, schema].append(_Field(str(name), _INTEGER_TYPES[kind], offset))

    def numbers(self, domain: object, text: object, blob: object) -> dict[str, int]:
        """The whole numbers in one range's payload, by their names. Empty where it has none, or is damaged."""
        try:
            fields = json.loads(text) if isinstance(text, str) else self._unpack(domain, blob)
        except (ValueError, RecursionError, OverflowError, struct.error):
            return {}
        if not isinstance(fields, dict):
            return {}
        return {name: value for name, value in fields.items() if type(value) is int and value >= 0}

    def _unpack(self, domain: object, blob: object) -> dict[str, int]:
        if not isinstance(blob, bytes):
            return {}
        _count, schema, size, start = _HEADER.unpack_from(blob)
        payload = blob[start : start + size]
        fields = self._schemas.get((domain, schema), [])
        return {field.name: field.layout.unpack_from(payload, field.offset)[0] for field in fields}
