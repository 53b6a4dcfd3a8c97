"""How a job is spread over its ranks."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from flagprof.model.collectives import Message, Operation
from flagprof.model.groups import AXES, Kind, kind_of
from flagprof.model.summary import Rank

_MAIN_AXES = (Kind.TENSOR, Kind.PIPELINE, Kind.DATA)


def stages_of(ranks: Sequence[Rank]) -> dict[int, int]:
    """Each rank's stage, by the rank's number. Empty where the job is not known to have a pipeline."""
    numbered = {rank.rank: rank for rank in ranks if rank.rank is not None}
    stated = {number: rank.pipeline_stage for number, rank in numbered.items() if rank.pipeline_stage is not None}
    if not stated:
        return _stages_by_messages(numbered)
    has_several = any(rank.place.layout.get(Kind.PIPELINE, 1) > 1 for rank in ranks) or any(stated.values())
    return stated if has_several else {}


def layout_of(ranks: Sequence[Rank], stages: dict[int, int]) -> dict[str, int | None] | None:
    """The size of each axis, or None where that is not known. Context and expert are listed only if they are used."""
    sizes: dict[str, int] = {}
    for axis in AXES:
        if stated := Counter(rank.place.layout[axis] for rank in ranks if axis in rank.place.layout):
            sizes[axis.value] = stated.most_common(1)[0][0]
    if has_all_ranks(ranks):  # Then the highest coordinate tells a size that nothing states.
        for axis in AXES:
            if coordinates := [rank.place.coordinates[axis] for rank in ranks if axis in rank.place.coordinates]:
                sizes.setdefault(axis.value, max(coordinates) + 1)
        if stages:
            sizes.setdefault(Kind.PIPELINE.value, max(stages.values()) + 1)
    covered = math.prod(sizes.get(axis, 1) for axis in (*_MAIN_AXES, Kind.CONTEXT))  # Experts share these ranks.
    world_size = world_size_of(ranks)
    if not sizes or (world_size and covered and world_size % covered):  # The axes may be those of several meshes.
        return None
    if covered == world_size:
        sizes = {axis.value: 1 for axis in _MAIN_AXES} | sizes
    layout: dict[str, int | None] = {axis.value: sizes.get(axis) for axis in _MAIN_AXES}
    return layout | {axis: size for axis, size in sizes.items() if size > 1}


def world_size_of(ranks: Iterable[Rank]) -> int | None:
    return max((rank.world_size for rank in ranks if rank.world_size is not None), default=None)


def has_all_ranks(ranks: Sequence[Rank]) -> bool:
    return world_size_of(ranks) == len({rank.rank for rank in ranks if rank.rank is not None})


def _stages_by_messages(ranks: dict[int, Rank]) -> dict[int, int]:
    """In a step's first forward pass each stage first hears from the one before, and the first stage from nobody."""
    first_heard_from: dict[int, int | None] = {}
    for number, rank in ranks.items():
        batch = _first_pipeline_batch(rank)
        if batch is None:
            return {}
        operations = {message.operation for message in batch}
        if operations == {Operation.SEND}:
            first_heard_from[number] = None
        elif operations == {Operation.RECV}:
            first_heard_from[number] = batch[0].peer
        else:  # Ranks that begin by swapping data form a ring, and no pipeline.
            return {}

    followers = defaultdict(list)
    for number, earlier in first_heard_from.items():
        followers[earlier].append(number)
    if any(len(later) > 1 for earlier, later in followers.items() if earlier is not None):
        return {}
    stages: dict[int, int] = {}
    current = followers[None]
    stage = 0
    while current:
        stages |= dict.fromkeys(current, stage)
        current = [later for number in current for later in followers[number]]
        stage += 1
    return stages if len(stages) == len(ranks) and stage > 1 else {}


def _first_pipeline_batch(rank: Rank) -> tuple[Message, ...] | None:
    """Of the first step that has exchanges. It names its peer."""
    exchanges = next((step.exchanges for step in rank.counted_steps if step.exchanges), None)
    batches = (each.messages for each in exchanges or [])
    return next((batch for batch in batches if batch[0].peer is not None and kind_of(batch[0]) is Kind.PIPELINE), None)
