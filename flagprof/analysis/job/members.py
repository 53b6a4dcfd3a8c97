"""Which summary stands for each rank of a job."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import dataclass

from flagprof.model.summary import Rank, Run
from flagprof.model.timeline import Timeline

Ranks = dict[int, Rank]
"""One summary for each rank, by the rank's number."""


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
        if not earlier or not (rank.whole or _repeats_a_step(rank, earlier)):
            cycles[number] = [*earlier, rank]
        else:
            cycles[number] = [rank]
            has_repeats = True
    if has_repeats:
        warnings.append("Some ranks have several traces. The last of each is used; give the folder of one job.")
    return {number: _joined(parts) for number, parts in cycles.items()}


def _repeats_a_step(rank: Rank, earlier: list[Rank]) -> bool:
    earlier_steps = {step.step for cycle in earlier for step in cycle.steps}
    return any(step.step in earlier_steps for step in rank.steps)


def cycles_of(rank: Rank) -> list[Rank]:
    """The summaries that `latest_ranks` joined into this one, or else this one."""
    return rank.events.parts if isinstance(rank.events, _Cycles) else [rank]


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
    by_process: dict[tuple[str, int | None, int | None, int], list[Rank]] = {}
    for rank in ranks:
        by_process.setdefault((rank.source.path, rank.source.process, rank.rank, rank.attempt), []).append(rank)
    if len(by_process) < len(ranks):
        warnings.append("Some ranks ran kernels on several devices. Each one's busiest device stands for it.")
    return [max(devices, key=lambda rank: rank.kernel_ns or 0) for devices in by_process.values()]


def _joined(parts: list[Rank]) -> Rank:
    if len(parts) == 1:
        return parts[0]
    whole, *others = copy.deepcopy(parts)  # Absorbing changes both sides.
    for other in others:
        whole.absorb(other)
    whole.events = _Cycles(parts)
    return whole


@dataclass
class _Cycles:
    """The events of a rank that was joined from several files."""

    parts: list[Rank]

    def timelines(self, rank: Rank) -> Iterator[Timeline]:
        for part in self.parts:
            yield from part.timelines()
