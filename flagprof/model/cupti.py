"""What the trainer and the decoder both know of CUPTI, above all the layouts of its activity records.

They are the same on x86-64 and aarch64, and their fields have the names of NVIDIA's headers.
`tools/cupti_layouts.py` checks every number here against those.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

DRIVER_API = 1
MARKER_CALL = 296
"""The callback id of cuCtxGetApiVersion, which does next to nothing."""
ANOTHER_SUBSCRIBER = 39
"""The error of a second cuptiSubscribe."""


class MarkedRange(NamedTuple):
    """A range in the trainer, with a correlation id and a time at each end."""

    name: str
    start_id: int
    start_ns: int
    end_id: int
    end_ns: int


class RecordKind(NamedTuple):
    number: int
    """Its CUpti_ActivityKind."""
    offsets: Mapping[str, int]
    """Those of the fields that are read. No release has moved one."""
    label: str = ""
    """The name of a record that has none of its own."""


_TIMES = {"start": 16, "end": 24}
KINDS = {
    "kernel": RecordKind(10, _TIMES | {"streamId": 48, "correlationId": 92, "name": 104, "graphId": 156}),
    "copy": RecordKind(1, _TIMES | {"streamId": 40, "correlationId": 44, "graphId": 72}, "Memcpy"),
    "peer_copy": RecordKind(22, _TIMES | {"streamId": 40, "correlationId": 60, "graphId": 80}, "Memcpy PtoP"),
    "fill": RecordKind(2, _TIMES | {"streamId": 40, "correlationId": 44, "graphId": 72}, "Memset"),
}


class Sizes(NamedTuple):
    """The bytes of a record of each of `KINDS`."""

    kernel: int
    copy: int
    peer_copy: int
    fill: int


KNOWN_RELEASES = "12.0 to 13.5"
# By the first and the last answer of cuptiGetVersion. Even a patch release can change a size, as 13.5's second did.
_SIZES = {
    (18, 24): Sizes(kernel=208, copy=88, peer_copy=96, fill=88),  # 12.0 to 12.6
    (26, 28): Sizes(kernel=208, copy=96, peer_copy=96, fill=88),  # 12.8 and 12.9
    (130000, 130099): Sizes(kernel=216, copy=96, peer_copy=96, fill=88),
    (130100, 130202): Sizes(kernel=224, copy=96, peer_copy=96, fill=88),
    (130300, 130301): Sizes(kernel=232, copy=96, peer_copy=96, fill=88),
    (130400, 130500): Sizes(kernel=248, copy=112, peer_copy=96, fill=104),
    (130501, 130501): Sizes(kernel=248, copy=112, peer_copy=112, fill=104),
}


def sizes_in(version: int) -> Sizes | None:
    """None for a version that is not known. CUPTI 11.8 also calls itself 18, but its records are not these."""
    return next((sizes for (first, last), sizes in _SIZES.items() if first <= version <= last), None)
