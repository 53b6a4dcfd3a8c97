"""A pipeline's schedule, and the bubble that it would have with equal stages and instant transfers."""

from __future__ import annotations

from collections import Counter

import numpy as np

from flagprof.analysis.job.calls import CallTable
from flagprof.analysis.job.catalogue import KINDS
from flagprof.analysis.job.job import Job, steps_to_match
from flagprof.analysis.job.standings import Pipeline
from flagprof.model.groups import CHUNKS, Kind


def find_pipeline(job: Job, stage_count: int) -> Pipeline | None:
    """From the marks on the passes, and from the number of messages where those say too little."""
    marked_passes: list[int] = []
    stated_chunks: list[int] = []
    received_in_middle: list[int] = []
    received_at_ends: list[int] = []
    receives = {number: _receives(matching.table) for number, matching in job.matchings.items()}
    for number, stage in job.stages.items():
        rank = job.ranks[number]
        if CHUNKS in rank.place.layout:
            stated_chunks.append(rank.place.layout[CHUNKS])
        for step in steps_to_match(rank):
            if step.schedule:
                marked_passes.append(step.schedule.forwards)
                if step.schedule.chunks:
                    stated_chunks.append(step.schedule.chunks)
            if received := receives[step.step][number]:
                is_at_an_end = stage in (0, stage_count - 1)
                (received_at_ends if is_at_an_end else received_in_middle).append(received)

    # A stage in the middle receives once for each forward and once for each backward pass.
    passes = _usual(marked_passes) or _usual(received_in_middle) // 2
    chunks = _usual(stated_chunks)
    if not chunks and received_at_ends:
        # A stage at an end receives as often, except for the one pass of each microbatch that begins there.
        microbatches = 2 * passes - _usual(received_at_ends)
        if microbatches > 0 and passes % microbatches == 0:
            chunks = passes // microbatches
    if not chunks or not passes or passes % chunks:
        return None
    return Pipeline(passes // chunks, chunks, (stage_count - 1) / (passes + stage_count - 1))


def _receives(step: CallTable) -> dict[int, int]:
    """By rank: how many messages it received from other stages."""
    catalogue = step.catalogue
    counts = catalogue.is_receive[step.entry] & (catalogue.kind[step.entry] == KINDS.index(Kind.PIPELINE))
    return step.sums_by_rank(np.bincount(step.call_of_messages()[counts], minlength=len(step)))


def _usual(values: list[int]) -> int:
    """0 where there are none."""
    return Counter(values).most_common(1)[0][0] if values else 0
