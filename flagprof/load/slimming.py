"""Make a summary small before it leaves its worker, since a question holds those of all ranks at once."""

from __future__ import annotations

import contextlib
import functools
import sys
from array import array
from typing import TYPE_CHECKING

from flagprof.load.options import LoadOptions
from flagprof.model.groups import Kind
from flagprof.model.step import Phase, Step, Usage
from flagprof.model.summary import Detail, Rank

if TYPE_CHECKING:
    from flagprof.model.manifest import Manifest


def unneeded_fields(options: LoadOptions, manifest: Manifest) -> frozenset[str]:
    """Those of a stored summary that need not be decoded at all."""
    fields = set()
    if options.detail is not Detail.EVERYTHING:
        fields |= {"launched", "copies", "modules", "ranges"}
    elif not options.summary.operators:
        fields.add("launched")
    if options.detail is Detail.WORK:
        fields |= {"phases", "idle"}
    if options.detail is Detail.TIMES:
        fields |= {"usage", "traffic"}
        if Kind.PIPELINE in manifest.coordinates:
            fields.add("exchanges")
    return frozenset(fields)


def slim(rank: Rank, detail: Detail) -> None:
    """Drop what lies beyond `detail`. What ranks have in common they then share, so nothing may change it in place."""
    steps = rank.captured_steps
    if detail is not Detail.EVERYTHING:
        for step in steps:
            step.copies = step.modules = step.ranges = None
    if detail is Detail.TIMES and steps:
        _keep_only_times(rank, steps)
        return
    no_phases: dict[str, Phase] = {}
    rank.names = [sys.intern(name) for name in rank.names]
    for step in steps:
        step.usage = _packed(step.usage)
        if detail is Detail.WORK:
            step.phases = no_phases
            step.idle = None


def _keep_only_times(rank: Rank, steps: list[Step]) -> None:
    rank.names = []
    rank.operator_categories = {}
    rank.unassigned = no_usage = Usage()
    tells_the_stage = None
    if rank.pipeline_stage is None:
        tells_the_stage = next((step for step in steps if step.exchanges), None)
    for step in steps:
        step.usage = no_usage
        step.traffic = None
        if step is not tells_the_stage:
            step.exchanges = None


def _packed(usage: Usage) -> Usage:
    packed = Usage(_shared(tuple(usage.name)), _shared(tuple(usage.calls)), usage.time_ns)
    with contextlib.suppress(OverflowError):  # Only a file that was edited has such times.
        packed.time_ns = array("q", usage.time_ns)
    return packed


@functools.lru_cache(maxsize=256)
def _shared(numbers: tuple[int, ...]) -> list[int]:
    return list(numbers)
