"""Keep some of a run's ranks or steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from flagprof.config.selection import Ranks, abridged, compact
from flagprof.enums import StrEnum
from flagprof.errors import FlagprofError
from flagprof.model.deferred import Deferred
from flagprof.model.step import Step, Usage
from flagprof.model.summary import Launched, Rank, Run
from flagprof.model.watched import MixedSteps


class _Noun(StrEnum):
    """What is being chosen, as messages name it."""

    RANK = "rank"
    STEP = "step"


@dataclass(frozen=True)
class Selection:
    """Chosen ranks and steps, each written like `0-7,56`. None is all."""

    ranks: str | None
    steps: str | None


def narrow(run: Run, ranks: str | None, steps: str | None) -> Run:
    """Both are written like `0-7,56`. With steps chosen, what lies in no step is left out too."""
    if ranks is not None:
        wanted = _chosen(ranks, _rank_numbers(run), _Noun.RANK, run.path)
        kept = [rank for rank in run.ranks if rank.rank in wanted]
        run = replace(run, ranks=kept, missing_ranks=[], unreadable=[], unread_ranks=set())
    if steps is not None:
        wanted = _chosen(steps, _step_numbers(run), _Noun.STEP, run.path)
        run = replace(run, ranks=[_with_steps(rank, wanted) for rank in run.ranks])
    return run


def against_the_rest(run: Run, base: Selection, new: Selection) -> tuple[Selection, Selection]:
    """For a diff within one run: where only one side chooses ranks or steps, the other side gets the rest."""
    base_steps = base.steps
    new_steps = new.steps
    if base.ranks == new.ranks:
        counted = {step.step for rank in run.ranks for step in rank.counted_steps}
        base_steps, new_steps = _fill_in(base.steps, new.steps, counted, _Noun.STEP, run.path)
    base_ranks, new_ranks = _fill_in(base.ranks, new.ranks, _rank_numbers(run), _Noun.RANK, run.path)
    return Selection(base_ranks, base_steps), Selection(new_ranks, new_steps)


def _fill_in(
    base: str | None, new: str | None, present: set[int], noun: _Noun, path: str
) -> tuple[str | None, str | None]:
    if base and not new:
        return base, _all_but(base, present, noun, path)
    if new and not base:
        return _all_but(new, present, noun, path), new
    return base, new


def _all_but(text: str, present: set[int], noun: _Noun, path: str) -> str:
    others = present - _chosen(text, present, noun, path)
    if not others:
        raise FlagprofError(f"{path} has no other {noun} to compare {text} with. Choose fewer.")
    return compact(others)


def _rank_numbers(run: Run) -> set[int]:
    return {rank.rank for rank in run.ranks if rank.rank is not None} | run.unread_ranks


def _step_numbers(run: Run) -> set[int]:
    numbers: set[int] = set()
    for rank in run.ranks:
        numbers.update(step.step for step in rank.captured_steps)
        if watched := rank.watched_steps:
            numbers.update(watched.numbers.tolist())
    return numbers


def _only_steps(steps: Sequence[Step], wanted: set[int]) -> Sequence[Step]:
    if not isinstance(steps, MixedSteps):
        return [step for step in steps if step.step in wanted]
    captured = [step for step in steps.captured if step.step in wanted]
    watched = steps.watched.only(steps.watched.numbered(wanted))
    return MixedSteps(captured, watched) if watched else captured


def _with_steps(rank: Rank, wanted: set[int]) -> Rank:
    return replace(
        rank,
        steps=_only_steps(rank.steps, wanted),
        unassigned=Usage(),
        unassigned_copies=None if rank.unassigned_copies is None else {},
        unassigned_modules=None if rank.unassigned_modules is None else {},
        unassigned_ranges=None if rank.unassigned_ranges is None else {},
        launched=_launched_in(rank.launched, wanted),
        caveats=[],
    )


def _launched_in(launched: Sequence[Launched], wanted: set[int]) -> Sequence[Launched]:
    """What has not been read yet stays so."""
    narrowed = partial(_with_launches_in, launched, wanted)
    return Deferred(narrowed) if isinstance(launched, Deferred) else narrowed()


def _with_launches_in(launched: Sequence[Launched], wanted: set[int]) -> list[Launched]:
    return [
        replace(each, steps={step: usage for step, usage in each.steps.items() if step in wanted}) for each in launched
    ]


def _chosen(text: str, present: set[int], noun: _Noun, path: str) -> set[int]:
    """The numbers of `present` that `text` names. Each of its ranges must hold at least one."""
    chosen = set()
    for low, high in Ranks.spans_of(text, noun):
        within = {number for number in present if low <= number <= high}
        if not within:
            absent = str(low) if low == high else f"{low}-{high}"
            if not present:
                raise FlagprofError(f"{path} has no {noun} {absent}. It numbers none, so choose no {noun}.")
            raise FlagprofError(f"{path} has no {noun} {absent}. It has: {abridged(present)}.")
        chosen |= within
    return chosen
