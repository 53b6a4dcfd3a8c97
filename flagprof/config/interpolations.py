"""Limits on `${...}`. OmegaConf parses each one slowly, and resolves it anew wherever it is referred to."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

MAX_NESTING = 16
MAX_INTERPOLATIONS = 10_000
"""The most that one file may have as typed, and that one value may take with those of the values that it refers to."""

KeyPath = tuple[Any, ...]
"""The keys that lead from the top of a configuration to one of its values."""

_BRACKET = re.compile(r"\$?\{|[\[\]}]")
_REFERENCE = re.compile(r"\$\{\s*(?:oc\.[\w.]+:\s*[\"']?)?(?P<dots>\.*)(?P<key>[\w.\[\]-]+)[\"']?\s*[,}]")
_CHARACTERS_PER_INTERPOLATION = 1000
"""Copying this much text is counted as one interpolation."""


def nesting(text: str) -> int:
    """How deep the brackets go inside a value's interpolations."""
    if "${" not in text:
        return 0
    depth = 0
    deepest = 0
    for bracket in _BRACKET.findall(text):
        if depth == 0 and bracket != "${":
            continue  # Outside an interpolation, a bracket is plain text.
        if bracket in ("]", "}"):
            depth -= 1
        else:
            depth += 1
            deepest = max(deepest, depth)
    return deepest


class InterpolationCounter:
    """Estimates how many interpolations it takes to resolve a part of a configuration, without resolving any."""

    def __init__(self, unresolved: Mapping[Any, Any]) -> None:
        self._root = unresolved
        self._counts: dict[KeyPath, int] = {}

    def count(self, path: KeyPath) -> int:
        if path not in self._counts:
            self._counts[path] = 0  # A value that refers to itself is OmegaConf's to refuse.
            self._counts[path] = self._count_anew(path)
        return self._counts[path]

    def _count_anew(self, path: KeyPath) -> int:
        value = self._value_at(path)
        if isinstance(value, Mapping):
            return sum(self.count((*path, key)) for key in value)
        if isinstance(value, list):
            return sum(self.count((*path, index)) for index in range(len(value)))
        if not isinstance(value, str):
            return 0
        total = value.count("${") + len(value) // _CHARACTERS_PER_INTERPOLATION
        for target in _references(value, path):
            total += self.count(target)
        return total

    def _value_at(self, path: KeyPath) -> Any:
        """A path that leads through an interpolation gives that interpolation."""
        node: Any = self._root
        for part in path:
            if isinstance(node, list) and str(part).isdecimal() and int(part) < len(node):
                node = node[int(part)]
            elif isinstance(node, Mapping):
                node = node.get(part)
        return node


def _references(value: str, path: KeyPath) -> Iterator[KeyPath]:
    """The values that the one at `path` refers to. Each leading dot of a reference goes one level up from it."""
    for reference in _REFERENCE.finditer(value):
        levels_up = len(reference["dots"])
        start = path[:-levels_up] if levels_up else ()
        yield (*start, *re.findall(r"[\w-]+", reference["key"]))
