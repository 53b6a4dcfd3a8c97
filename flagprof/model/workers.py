"""How an analysis has the same work done for each rank, without knowing where."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Workers(Protocol):
    def map(self, work: Callable[[Item], Result], items: Sequence[Item], doing: str) -> Iterator[Result]:
        """The results in the order of the items. Only a few are made ahead of the caller, so memory stays small.

        The work, the items and the results may be pickled. `doing` is the word beside the progress bar.
        """


class InThisProcess:
    def map(self, work: Callable[[Item], Result], items: Sequence[Item], doing: str) -> Iterator[Result]:
        return map(work, items)
