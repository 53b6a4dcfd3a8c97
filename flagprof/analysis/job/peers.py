"""Which ranks do the same work."""

from __future__ import annotations

import functools
from collections import Counter
from itertools import compress
from statistics import median_high

from flagprof.analysis.job.members import Ranks
from flagprof.model.categories import COMMUNICATION, categorise
from flagprof.model.groups import Kind
from flagprof.model.summary import Rank

_SHARE_THAT_MAY_DIFFER = 0.02
"""Of the kernels of two stages that count as the same."""


def peer_groups(ranks: Ranks, stages: dict[int, int]) -> list[Ranks]:
    """A stage's ranks are peers. Where the stage is not known, ranks that communicate alike are."""
    by_stage: dict[int, Ranks] = {}
    by_collectives: dict[int, Ranks] = {}
    for number, rank in ranks.items():
        stage = stages.get(number, rank.pipeline_stage)
        if stage is not None:
            group = by_stage.setdefault(stage, {})
        else:
            group = by_collectives.setdefault(_usual_collectives(rank), {})
        group[number] = rank
    _merge_lone_ranks(by_collectives)
    return [*_merge_like_stages(list(by_stage.values())), *by_collectives.values()]


def _merge_like_stages(stages: list[Ranks]) -> list[Ranks]:
    """Stages that have no replica here are each other's peers, if they run the same kernels.

    The last one usually has more work. So where it has replicas that could tell, it is not judged without them.
    """
    apart = []
    alike: list[tuple[Counter[str], Ranks]] = []
    for stage in stages:
        kernels = _usual_kernels(next(iter(stage.values())))
        if _has_replicas(stage) or _is_last_of_several_pipelines(stage) or not kernels:
            apart.append(stage)
        elif same := next((group for others, group in alike if _are_alike(kernels, others)), None):
            same.update(stage)
        else:
            alike.append((kernels, stage))
    return [*apart, *(group for _, group in alike)]


def _has_replicas(stage: Ranks) -> bool:
    replicas = {rank.place.coordinates.get(Kind.DATA) for rank in stage.values()}
    if None not in replicas:
        return len(replicas) > 1
    return len(stage) > next(iter(stage.values())).place.layout.get(Kind.TENSOR, 1)


def _is_last_of_several_pipelines(stage: Ranks) -> bool:
    rank = next(iter(stage.values()))
    layout = rank.place.layout
    return layout.get(Kind.DATA, 1) > 1 and rank.pipeline_stage == layout.get(Kind.PIPELINE, 0) - 1


def _usual_kernels(rank: Rank) -> Counter[str]:
    """The calls of each kernel other than collectives, in a step of the usual size."""
    by_size = sorted(rank.counted_steps, key=lambda step: sum(step.usage.calls))
    kernels: Counter[str] = Counter()
    for index, calls, _ in by_size[(len(by_size) - 1) // 2].usage.rows():
        if not _is_collective(rank.names[index]):
            kernels[rank.names[index]] += calls
    return kernels


def _are_alike(one: Counter[str], other: Counter[str]) -> bool:
    differing = (one - other).total() + (other - one).total()
    return differing <= _SHARE_THAT_MAY_DIFFER * one.total()


def _merge_lone_ranks(by_collectives: dict[int, Ranks]) -> None:
    """A rank that only communicates more than others, as one that gathers their metrics does, is still their peer."""
    lone_counts = sorted(count for count, group in by_collectives.items() if len(group) == 1)
    if not lone_counts:
        return
    other_calls = {count: _usual_other_calls(group) for count, group in by_collectives.items() if len(group) > 1}
    for lone_count in lone_counts:
        own_calls = _usual_other_calls(by_collectives[lone_count])
        for count, calls in other_calls.items():
            if count < lone_count and calls == own_calls:
                by_collectives[count].update(by_collectives.pop(lone_count))
                break


def _usual_collectives(rank: Rank) -> int:
    """How many collectives a usual step has."""
    return median_high(_collectives(rank))


def _usual_other_calls(group: Ranks) -> int:
    """How many kernels other than collectives a usual step of the group's first rank has."""
    rank = next(iter(group.values()))
    counts = zip(rank.counted_steps, _collectives(rank), strict=True)
    return median_high(sum(step.usage.calls) - collectives for step, collectives in counts)


def _collectives(rank: Rank) -> list[int]:
    """For each counted step."""
    is_collective = list(map(_is_collective, rank.names))
    if not any(is_collective):
        return [0] * len(rank.counted_steps)
    usages = (step.usage for step in rank.counted_steps)
    return [sum(compress(usage.calls, map(is_collective.__getitem__, usage.name))) for usage in usages]


@functools.lru_cache(maxsize=1 << 16)
def _is_collective(name: str) -> bool:
    return categorise(name) == COMMUNICATION
