"""Which steps and ranks are drawn, and how finely, within a page's share of room."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from statistics import fmean

from flagprof.analysis.job.job import Job
from flagprof.analysis.job.shared_steps import shows_loss
from flagprof.model.step import Step
from flagprof.model.summary import Rank

_ENTRIES = 270_000
"""Of all lanes' blocks on a page, at about 9 bytes each."""
_ENTRIES_OF_DETAILED_LANES = 50_000
"""More of them, for the lanes that have single kernels too and so are drawn tall."""
_EVENTS = 60_000
"""Single kernels on a page, at about 18 bytes each."""
_MOST_LANES = 1024
_KERNELS_TO_READ = 4_000_000
"""A lane takes all its rank's events. Where the ranks have more than these, some get none."""
_LANES_THAT_ALWAYS_FIT = 64
_MOST_STEPS = 32
_MOST_ENTRIES_IN_A_LANE = 6000
_FEWEST_ENTRIES_FOR_MORE_STEPS = 600
"""Steps other than the typical and the slowest are drawn only while every lane can have this many."""
_MOST_DETAILED_RANKS = 12
_MOST_STANDOUTS_FIRST = 4

Steps = dict[int, dict[int, Step]]
"""By step number, and then by rank."""


@dataclass
class Choice:
    ranks: list[int]
    """The most telling first."""
    steps: Steps
    typical: int
    slowest: int
    entries_in_a_lane: int
    entries_in_a_detailed_lane: int
    events: dict[tuple[int, int], int]
    """By rank and step: how many single kernels are kept, where any are."""
    all_steps: list[int]

    @classmethod
    def of(
        cls, job: Job, standouts: Sequence[int], replayed: Sequence[int], wanted_steps: Sequence[int], page_share: float
    ) -> Choice:
        """`standouts` are ranks that an answer names, and `wanted_steps` those that a finding points to."""
        by_step: defaultdict[int, dict[int, Step]] = defaultdict(dict)
        for number, rank in job.ranks.items():
            for step in timed_steps(rank):
                by_step[step.step][number] = step
        typical = _typical(by_step)
        slowest = max(by_step, key=lambda number: max(step.wall_ns or 0 for step in by_step[number].values()))
        ranks = _most_telling_first(job, standouts)
        needed_first = [*ranks[:_MOST_DETAILED_RANKS], *standouts, *replayed, *ranks]
        kept = _as_many_as_fit(job, needed_first, int(_KERNELS_TO_READ * page_share))
        ranks = [rank for rank in ranks if rank in kept]

        entries = int(_ENTRIES * page_share)
        room = min(entries // (_FEWEST_ENTRIES_FOR_MORE_STEPS * len(ranks)), _MOST_STEPS)
        needed = list(dict.fromkeys([typical, slowest]))
        numbers = list(dict.fromkeys([*needed, *wanted_steps, *sorted(by_step)]))[: max(room, len(needed))]
        steps = {
            number: {rank: by_step[number][rank] for rank in ranks if rank in by_step[number]} for number in numbers
        }
        events = _detailed(steps, ranks[:_MOST_DETAILED_RANKS], needed, int(_EVENTS * page_share))
        in_a_lane = entries // (len(ranks) * len(numbers))
        in_a_detailed_lane = in_a_lane + int(_ENTRIES_OF_DETAILED_LANES * page_share) // max(len(events), 1)
        return cls(
            ranks=ranks,
            steps=steps,
            typical=typical,
            slowest=slowest,
            entries_in_a_lane=min(in_a_lane, _MOST_ENTRIES_IN_A_LANE),
            entries_in_a_detailed_lane=min(in_a_detailed_lane, _MOST_ENTRIES_IN_A_LANE),
            events=events,
            all_steps=sorted(by_step),
        )


def timed_steps(rank: Rank) -> list[Step]:
    """A trace that marks no steps counts as one."""
    return [step for step in ([rank.whole] if rank.whole else rank.counted_steps) if step.wall_ns]


def _typical(by_step: Steps) -> int:
    """The one of median time, among those that are whole on the most ranks and, if any do, follow another."""
    whole_on = {
        number: sum(not shows_loss(step.caveats) for step in steps.values()) for number, steps in by_step.items()
    }
    most = max(whole_on.values())
    candidates = [number for number in sorted(by_step) if whole_on[number] == most]
    candidates = [number for number in candidates if number - 1 in by_step] or candidates
    candidates.sort(key=lambda number: fmean(step.wall_ns or 0 for step in by_step[number].values()))
    return candidates[(len(candidates) - 1) // 2]


def _most_telling_first(job: Job, standouts: Sequence[int]) -> list[int]:
    """A few that stand out, then the others of each stage in turn."""
    named = [rank for rank in dict.fromkeys(standouts) if rank in job.ranks]
    by_stage: defaultdict[int | None, list[int]] = defaultdict(list)
    for rank in sorted(job.ranks.keys() - named):
        by_stage[job.stages.get(rank)].append(rank)
    in_turn = chain.from_iterable(zip_longest(named[_MOST_STANDOUTS_FIRST:], *by_stage.values()))
    return named[:_MOST_STANDOUTS_FIRST] + [rank for rank in in_turn if rank is not None]


def _as_many_as_fit(job: Job, ranks: list[int], room: int) -> set[int]:
    """The first of these, which may be repeated. `room` is in kernels."""
    kept: set[int] = set()
    for number in dict.fromkeys(rank for rank in ranks if rank in job.ranks):
        room -= sum(map(_event_count, timed_steps(job.ranks[number])))
        if len(kept) == _MOST_LANES or (room < 0 and len(kept) >= _LANES_THAT_ALWAYS_FIT):
            break
        kept.add(number)
    return kept


def _detailed(steps: Steps, ranks: list[int], needed: list[int], room: int) -> dict[tuple[int, int], int]:
    """The first rank always has kernels in the needed steps, if only its longest. The rest have all or none."""
    pairs = [(rank, number) for rank in ranks for number in needed]
    pairs += [(rank, number) for number in steps if number not in needed for rank in ranks]
    most_of_first = room // len(needed)
    events = {}
    for rank, number in pairs:
        if rank not in steps[number]:
            continue
        count = _event_count(steps[number][rank]) or most_of_first
        if rank == ranks[0] and number in needed:
            count = min(count, most_of_first)
        if count <= room:
            events[rank, number] = count
            room -= count
    spare = room // max(len(events), 1)  # For the work of no step, which a summary does not place.
    return {pair: count + spare for pair, count in events.items()}


def _event_count(step: Step) -> int:
    """0 where the summary does not tell."""
    copies = sum(calls for calls, _ in (step.copies or {}).values())
    return (step.kernels or step.operators or 0) + copies
