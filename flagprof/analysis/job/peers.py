"""Which summary stands for each rank of a job, and which ranks do the same work."""

from __future__ import annotations

import copy
from collections import Counter
from statistics import median_high

from flagprof.model.categories import COMMUNICATION, categorise
from flagprof.model.groups import Kind
from flagprof.model.summary import Rank, Run, Step

Ranks = dict[int, Rank]
"""One summary for each rank, by the rank's number."""

_SHARE_THAT_MAY_DIFFER = 0.02
"""Of the kernels of two stages that count as the same."""


def latest_ranks(run: Run, warnings: list[str], without_steps: bool = False) -> Ranks:
    """The last attempt of each rank that has a number and counted steps, or with `without_steps` any collectives.

    A profiler with a schedule leaves one file for each of its cycles, and these are joined. Files that hold the same
    step are no such cycles: the last of them is used, and that is added to `warnings`.
    """
    cycles: dict[int, list[Rank]] = {}
    has_repeats = False
    usable = [
        rank for rank in run.ranks if rank.counted_steps or (without_steps and rank.whole and rank.whole.exchanges)
    ]
    for number, rank in _numbered(usable, warnings):
        earlier = [cycle for cycle in cycles.get(number, []) if cycle.attempt == rank.attempt]
        earlier_steps = {step.step for cycle in earlier for step in cycle.steps}
        if earlier_steps.isdisjoint(step.step for step in rank.steps) and not (earlier and rank.whole):
            cycles[number] = [*earlier, rank]
        else:
            cycles[number] = [rank]
            has_repeats = True
    if has_repeats:
        warnings.append("Some ranks have several traces. The last of each is used; give the folder of one job.")
    return {number: _joined(parts) for number, parts in cycles.items()}


def noun_for(ranks: Ranks) -> str:
    """What the numbers that `latest_ranks` gives are: ranks, or else the processes or devices of one file."""
    if any(rank.rank is not None for rank in ranks.values()):
        return "rank"
    return "process" if len({rank.source.process for rank in ranks.values()}) > 1 else "device"


def _numbered(ranks: list[Rank], warnings: list[str]) -> list[tuple[int, Rank]]:
    numbered = [rank for rank in ranks if rank.rank is not None]
    if not numbered and len({rank.source.path for rank in ranks}) > 1:
        warnings.append(f"{len(ranks)} traces do not say which rank each is. Name the files like rank-0.json.")
        return []
    if not numbered and len({rank.source.process for rank in ranks}) == 1:
        return [(rank.source.device or 0, rank) for rank in ranks]
    busiest = _busiest_devices(numbered or ranks, warnings)
    return [((rank.rank if numbered else rank.source.process) or 0, rank) for rank in busiest]


def _busiest_devices(ranks: list[Rank], warnings: list[str]) -> list[Rank]:
    """A process is one member of a collective, so one of its devices stands for it."""
    by_process: dict[tuple[str, int | None], list[Rank]] = {}
    for rank in ranks:
        by_process.setdefault((rank.source.path, rank.source.process), []).append(rank)
    if len(by_process) < len(ranks):
        warnings.append("Some ranks ran kernels on several devices. Each one's busiest device stands for it.")
    return [max(devices, key=lambda rank: rank.kernel_ns or 0) for devices in by_process.values()]


def _joined(parts: list[Rank]) -> Rank:
    if len(parts) == 1:
        return parts[0]
    whole, *others = copy.deepcopy(parts)  # Absorbing changes both sides.
    for other in others:
        whole.absorb(other)
    return whole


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
        if categorise(rank.names[index]) != COMMUNICATION:
            kernels[rank.names[index]] += calls
    return kernels


def _are_alike(one: Counter[str], other: Counter[str]) -> bool:
    differing = (one - other).total() + (other - one).total()
    return differing <= _SHARE_THAT_MAY_DIFFER * one.total()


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
    return sum(calls for index, calls, _ in step.usage.rows() if categorise(rank.names[index]) == COMMUNICATION)
