"""The lines of `flagprof steps --follow`."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence
from statistics import median

from flagprof.config.selection import abridged
from flagprof.model.records import CountsRecord, Record, ResumedRecord, StallRecord, StepRecord

_MOST_RANKS_APART = 16


def describe(news: Sequence[tuple[int, Record]]) -> Iterator[str]:
    """Each rank's new records, in the order of their steps. Where a step has many ranks, alike ones share a line."""
    for step, of_step in itertools.groupby(news, key=lambda each: each[1].step):
        told = [(rank, record) for rank, record in of_step if _likeness(record)]
        folds: dict[Hashable, dict[int, Record]] = {}
        is_large = len({rank for rank, _ in told}) > _MOST_RANKS_APART
        for index, (rank, record) in enumerate(told):
            folds.setdefault(_likeness(record) if is_large else index, {})[rank] = record
        for fold in folds.values():
            yield f"{'rank' if len(fold) == 1 else 'ranks'} {abridged(fold)} step {step}: {_text(fold)}"


def _likeness(record: Record) -> Hashable:
    """None for a record that gets no line."""
    if isinstance(record, StepRecord):
        return StepRecord, bool(record.capture)
    if isinstance(record, CountsRecord):
        return CountsRecord, record.completeness
    if isinstance(record, (StallRecord, ResumedRecord)):
        return type(record).__name__
    return None


def _text(fold: dict[int, Record]) -> str:
    records = list(fold.values())
    first = records[0]
    if isinstance(first, CountsRecord):
        counts = [each.kernels for each in records if isinstance(each, CountsRecord) and each.kernels is not None]
        kernels = f"{min(counts)} to {max(counts)}" if len(set(counts)) > 1 else str(next(iter(counts), None))
        return f"{kernels} kernels ({first.completeness})"
    if isinstance(first, StallRecord):
        return f"stalled for {first.age_ns / 1e9:.0f} s; see `flagprof status`"
    if isinstance(first, ResumedRecord):
        return f"moving again after {first.age_ns / 1e9:.0f} s"
    assert isinstance(first, StepRecord)
    times_ms = {rank: each.host_ns / 1e6 for rank, each in fold.items() if isinstance(each, StepRecord)}
    text = f"{median(times_ms.values()):.2f} ms on the host"
    if len(fold) > 1:
        slowest = max(times_ms, key=times_ms.__getitem__)
        text += f" at the median, and {times_ms[slowest]:.2f} on the slowest, rank {slowest}"
    return f"{text}, captured" if first.capture else text
