"""Refuse YAML that would never finish loading, by following the parser's events. No value is built."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import yaml

from flagprof.config.interpolations import MAX_NESTING, nesting
from flagprof.config.keys import canonical
from flagprof.config.schema import KEYS
from flagprof.errors import FlagprofError

MAX_DEPTH = 32
MAX_VALUES = 100_000
"""How many values a file may have, with every alias expanded."""

_OCTAL = re.compile("0[0-7]+")


def check_limits(path: Path, text: str) -> None:
    """Raises PyYAML's error for text that is not YAML."""
    walk = _Walk(path)
    for event in yaml.parse(text, yaml.SafeLoader):
        walk.take(event)


class _Size(NamedTuple):
    """What an alias of a value adds to the document."""

    values: int
    depth: int


_SCALAR = _Size(values=1, depth=0)


@dataclass
class _OpenCollection:
    """A list or mapping whose end has not been reached."""

    anchor: str | None
    values_before: int
    deepest: int
    """The deepest level reached inside it, counted from the top of the document."""


class _Walk:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._line = 0
        self._values = 0
        self._anchors: dict[str | None, _Size] = {}
        self._open: list[_OpenCollection] = []
        self._follows_our_key = False

    def take(self, event: yaml.Event) -> None:
        self._line = event.start_mark.line + 1 if event.start_mark else 0
        if isinstance(event, yaml.AliasEvent):
            self._expand_alias(event.anchor)
        elif isinstance(event, yaml.CollectionStartEvent):
            self._start_collection(event.anchor)
        elif isinstance(event, yaml.CollectionEndEvent):
            self._end_collection()
        elif isinstance(event, yaml.ScalarEvent):
            self._check_scalar(event)
        if self._values > MAX_VALUES:
            raise FlagprofError(
                f"{self._path} has over {MAX_VALUES:,} values once its aliases are expanded. Use fewer."
            )

    @property
    def _where(self) -> str:
        return f"{self._path}, line {self._line}"

    def _expand_alias(self, anchor: str | None) -> None:
        if any(collection.anchor == anchor for collection in self._open):
            raise FlagprofError(f"{self._where}: *{anchor} holds itself. Write the value out.")
        size = self._anchors.get(anchor, _SCALAR)
        self._values += size.values
        self._reach(len(self._open) + size.depth)

    def _start_collection(self, anchor: str | None) -> None:
        self._open.append(_OpenCollection(anchor, values_before=self._values, deepest=0))
        self._values += 1
        self._reach(len(self._open))

    def _end_collection(self) -> None:
        ended = self._open.pop()
        self._reach(ended.deepest)
        if ended.anchor:
            self._anchors[ended.anchor] = _Size(self._values - ended.values_before, ended.deepest - len(self._open))

    def _reach(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise FlagprofError(f"{self._where}, is nested over {MAX_DEPTH} levels deep. Flatten it.")
        if self._open:
            innermost = self._open[-1]
            innermost.deepest = max(innermost.deepest, depth)

    def _check_scalar(self, event: yaml.ScalarEvent) -> None:
        self._values += 1
        if nesting(event.value) > MAX_NESTING:
            raise FlagprofError(f"{self._where}, nests ${{...}} over {MAX_NESTING} levels deep. Flatten it.")
        is_quoted = bool(event.style)
        if self._follows_our_key and not is_quoted and _OCTAL.fullmatch(event.value):
            raise FlagprofError(f"{self._where}: YAML reads {event.value} as octal. Drop the leading zero.")
        if not event.value.isdigit():  # Every number in a list such as [1, 010] belongs to the key before the list.
            self._follows_our_key = canonical(event.value) in KEYS
