"""Add up the kernels of many steps. Steps mostly list the same names, which lets whole columns be added at once."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from operator import attrgetter

from flagprof.model.step import Usage
from flagprof.model.summary import Launched


def summed_rows(usages: Iterable[Usage]) -> Iterator[tuple[int, int, int]]:
    """Rows that add up to those of one rank's usages. A name may still come several times."""
    for names, group in groupby(usages, attrgetter("name")):
        alike = list(group)
        calls = map(sum, zip(*[usage.calls for usage in alike], strict=True))
        times_ns = map(sum, zip(*[usage.time_ns for usage in alike], strict=True))
        yield from zip(names, calls, times_ns, strict=True)


def launched_in(launched: Launched, steps: Collection[int]) -> tuple[int, int] | None:
    """Its calls and time in these steps. None where it is in none of them."""
    amounts = [amount for step, amount in launched.steps.items() if step in steps]
    if not amounts:
        return None
    calls, times_ns = zip(*amounts, strict=True)
    return sum(calls), sum(times_ns)
