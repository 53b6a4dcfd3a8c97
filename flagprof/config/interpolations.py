"""Limits on `${...}`. OmegaConf parses each one slowly, and resolves it anew wherever it is referred to."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

MAX_NESTING = 16
MAX_INTERPOLATIONS = 10_000
"""In one file as typed, and in one value once those that it refers to are counted in."""

_REFERENCE = re.compile(r"\$\{\s*(?:oc\.[\w.]+:\s*[\"']?)?(\.*)([\w.\[\]-]+)[\"']?\s*[,}]")
_CHARACTERS_AS_ONE = 1000
Path = tuple[Any, ...]


def nesting(text: str) -> int:
    """How deep the brackets go inside a value's interpolations."""
    depth = deepest = 0
    for bracket in re.findall(r"\$?\{|[\[\]}]", text) if "${" in text else ():
        if bracket == "${" or (depth and bracket in "{["):
            depth += 1
            deepest = max(deepest, depth)
        elif depth:
            depth -= 1
    return deepest


class Work:
    """Estimates how many interpolations it takes to resolve a part of a configuration, without resolving any."""

    def __init__(self, unresolved: Mapping[Any, Any]) -> None:
        self._root = unresolved
        self._known: dict[Path, int] = {}

    def of(self, path: Path) -> int:
        if path not in self._known:
            self._known[path] = 0  # A value that refers to itself is OmegaConf's to refuse.
            self._known[path] = self._count(path)
        return self._known[path]

    def _count(self, path: Path) -> int:
        node: Any = self._root
        for part in path:
            if isinstance(node, list) and str(part).isdecimal() and int(part) < len(node):
                node = node[int(part)]
            elif isinstance(node, Mapping):
                node = node.get(part)
        if isinstance(node, (Mapping, list)):
            keys = node if isinstance(node, Mapping) else range(len(node))
            return sum(self.of((*path, key)) for key in keys)
        if not isinstance(node, str):
            return 0
        total = node.count("${") + len(node) // _CHARACTERS_AS_ONE
        for dots, key in _REFERENCE.findall(node):
            start = path[: -len(dots)] if dots else ()
            total += self.of((*start, *re.findall(r"[\w-]+", key)))
        return total
