"""Keep some of a run's ranks or steps."""

from __future__ import annotations

from dataclasses import replace

from flagprof.config.selection import Ranks, compact
from flagprof.errors import FlagprofError
from flagprof.model.summary import Rank, Run, Usage


def narrow(run: Run, ranks: str | None, steps: str | None) -> Run:
    """Both are written like `0-7,56`. With steps chosen, what lies in no step is left out too."""
    kept = run.ranks
    if ranks is not None:
        wanted = _numbers(ranks, {rank.rank for rank in kept if rank.rank is not None}, "rank", run.path)
        kept = [rank for rank in kept if rank.rank in wanted]
        run = replace(run, missing_ranks=[], unreadable=[])
    if steps is not None:
        wanted = _numbers(steps, {step.step for rank in kept for step in rank.steps}, "step", run.path)
        kept = [_with_steps(rank, wanted) for rank in kept]
    return replace(run, ranks=kept)


def _with_steps(rank: Rank, wanted: set[int]) -> Rank:
    return replace(
        rank,
        steps=[step for step in rank.steps if step.step in wanted],
        unassigned=Usage(),
        unassigned_copies=None if rank.unassigned_copies is None else {},
        launched=[
            replace(each, steps={step: counted for step, counted in each.steps.items() if step in wanted})
            for each in rank.launched
        ],
        caveats=[],
    )


def all_but(run: Run, noun: str, text: str) -> str:
    """The run's other ranks or steps, to compare the chosen ones with."""
    steps = {step.step for rank in run.ranks for step in rank.counted_steps}
    present = steps if noun == "step" else {rank.rank for rank in run.ranks if rank.rank is not None}
    if not (others := present - _numbers(text, present, noun, run.path)):
        raise FlagprofError(f"{run.path} has no other {noun} to compare {text} with. Choose fewer.")
    return compact(others)


def _numbers(text: str, present: set[int], noun: str, path: str) -> set[int]:
    spans = Ranks.spans_of(text, noun)
    for low, high in spans:
        if not any(low <= number <= high for number in present):
            absent = low if low == high else f"{low}-{high}"
            fix = f"It has: {compact(present)}." if present else f"It numbers none, so choose no {noun}."
            raise FlagprofError(f"{path} has no {noun} {absent}. {fix}")
    return {number for number in present if any(low <= number <= high for low, high in spans)}
