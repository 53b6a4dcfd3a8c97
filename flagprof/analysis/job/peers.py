"""Which summary stands for each rank of a job, and which ranks do the same work."""

from __future__ import annotations

import copy
from statistics import median_high

from flagprof.model.categories import COMMUNICATION, categorise
from flagprof.model.summary import Rank, Run, Step

Ranks = dict[int, Rank]
"""One summary for each rank, by the rank's number."""


def latest_ranks(run: Run, warnings: list[str]) -> Ranks:
    """The last attempt of each rank that has a number and counted steps.

    A profiler with a schedule leaves one file for each of its cycles, and these are joined. Files that hold the same
    step are no such cycles: the last of them is used, and that is added to `warnings`.
    """
    cycles: dict[int, list[Rank]] = {}
    has_repeats = False
    for rank in run.ranks:
        if rank.rank is None or not rank.counted_steps:
            continue
        earlier = [cycle for cycle in cycles.get(rank.rank, []) if cycle.attempt == rank.attempt]
        earlier_steps = {step.step for cycle in earlier for step in cycle.steps}
        if earlier_steps.isdisjoint(step.step for step in rank.steps):
            cycles[rank.rank] = [*earlier, rank]
        else:
            cycles[rank.rank] = [rank]
            has_repeats = True
    if has_repeats:
        warnings.append("Some ranks have several traces. The last of each is used; give the folder of one job.")
    return {number: _joined(parts) for number, parts in cycles.items()}


def _joined(parts: list[Rank]) -> Rank:
    if len(parts) == 1:
        return parts[0]
    whole, *others = copy.deepcopy(parts)  # Absorbing changes both sides.
    for other in others:
        whole.absorb(other)
    return whole


def peer_groups(ranks: Ranks) -> list[Ranks]:
    """Pipeline stages differ by design. Where the stage is not known, ranks that communicate alike are peers."""
    by_stage: dict[int, Ranks] = {}
    by_collectives: dict[int, Ranks] = {}
    for number, rank in ranks.items():
        if rank.pipeline_stage is not None:
            group = by_stage.setdefault(rank.pipeline_stage, {})
        else:
            group = by_collectives.setdefault(_usual_collectives(rank), {})
        group[number] = rank
    _merge_lone_ranks(by_collectives)
    return [*by_stage.values(), *by_collectives.values()]


def _merge_lone_ranks(by_collectives: dict[int, Ranks]) -> None:
    """A rank that only communicates more than others, as one that gathers their metrics does, is still their peer."""
    lone_counts = sorted(count for count, group in by_collectives.items() if len(group) == 1)
    for lone_count in lone_counts:
        own_calls = _usual_other_calls(by_collectives[lone_count])
        for count, group in by_collectives.items():
            if count < lone_count and len(group) > 1 and _usual_other_calls(group) == own_calls:
                group.update(by_collectives.pop(lone_count))
                break


def _usual_collectives(rank: Rank) -> int:
    """How many collectives a usual step has."""
    return median_high(_collectives(rank, step) for step in rank.counted_steps)


def _usual_other_calls(group: Ranks) -> int:
    """How many kernels other than collectives a usual step of the group's first rank has."""
    rank = next(iter(group.values()))
    return median_high(sum(step.usage.calls) - _collectives(rank, step) for step in rank.counted_steps)


def _collectives(rank: Rank, step: Step) -> int:
    return sum(
        calls
        for index, calls in zip(step.usage.name, step.usage.calls, strict=True)
        if categorise(rank.names[index]) == COMMUNICATION
    )
