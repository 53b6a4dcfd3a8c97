"""Warnings about groups of ranks, of which a large job may have hundreds that say the same."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain

from flagprof.config.selection import abridged

RANKS = "{ranks}"
"""Stands for their numbers in a text."""

_MOST_SAID_SINGLY = 4


class GroupWarnings:
    def __init__(self) -> None:
        self._groups: defaultdict[str, list[list[int]]] = defaultdict(list)

    def add(self, text: str, ranks: Iterable[int]) -> None:
        self._groups[text].append(list(ranks))

    def lines(self) -> list[str]:
        """A text that holds for many groups is said once, of all their ranks."""
        lines = []
        for text, groups in self._groups.items():
            said_of = groups if len(groups) <= _MOST_SAID_SINGLY else [list(chain.from_iterable(groups))]
            lines += [text.replace(RANKS, abridged(ranks)) for ranks in said_of]
        return lines
