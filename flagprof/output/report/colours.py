"""The colour of each category of work. Those of waiting and idling follow the theme, so they are in timeline.css."""

from __future__ import annotations

import zlib

from flagprof.model.categories import COMMUNICATION, COPIES, IDLE, OTHER

_COLOURS = {
    "gemm": "#3b6fd4",
    "attention": "#8a5cd0",
    "linear_attention": "#5d3f9e",
    "moe_routing": "#a3a83a",
    "convolution": "#2b4a94",
    "elementwise": "#27a397",
    "norm": "#7fb84a",
    "softmax": "#d2679f",
    "optimizer": "#dcb432",
    "reduction": "#5cb6e4",
    "embedding": "#a8714a",
    "indexing": "#c9a27e",
    "layout": "#2f7d5b",
    "sort": "#b5a3e6",
    COMMUNICATION: "#e67e36",
    COPIES: "#c25450",
    OTHER: "#7d8796",
    IDLE: "#c3c9d2",
}


def colour(part: str) -> str:
    """A user's own category gets a hue from its name, so that it is the same in every report."""
    if part in _COLOURS:
        return _COLOURS[part]
    hue = zlib.crc32(part.encode(errors="replace")) % 360
    return f"hsl({hue} 50% 55%)"
