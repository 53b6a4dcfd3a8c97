"""Which summaries of a run stand for one thing in a diff."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from flagprof.model.summary import Rank, Run


class Member(NamedTuple):
    """A rank, or one of the devices or unnumbered processes that share its file."""

    rank: int | None
    position: int
    """Its place among those. Pids differ from run to run, and their order seldom does."""


def members_of(run: Run) -> list[Member]:
    """One for each of the run's summaries. The attempts of a rank are one member, and so are its files."""
    seen: Counter[tuple[str, int | None]] = Counter()
    members = []
    for rank in run.ranks:
        members.append(Member(rank.rank, seen[rank.source.path, rank.rank]))
        if _shares_its_number(rank):
            seen[rank.source.path, rank.rank] += 1
    return members


def members_of_all(runs: list[Run], warnings: list[str]) -> list[list[Member]]:
    """Devices and unnumbered processes are kept apart only if every run has as many."""
    by_run = [members_of(run) for run in runs]
    shared_ranks = set.intersection(*({member.rank for member in members} for members in by_run))
    layouts = {frozenset(member for member in members if member.rank in shared_ranks) for members in by_run}
    if len(layouts) == 1:
        return by_run
    warnings.append("The runs differ in how many processes or devices a file holds, so those of one file are averaged.")
    return [[Member(member.rank, 0) for member in members] for members in by_run]


def _shares_its_number(rank: Rank) -> bool:
    return rank.source.device is not None or (rank.rank is None and rank.source.process is not None)
