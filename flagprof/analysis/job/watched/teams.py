"""Which watched ranks can be told apart in a part of the step, and which do the same work there."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from flagprof.analysis.job.joining import joined_sets
from flagprof.analysis.job.watched.times import GC, Times
from flagprof.config.selection import expand
from flagprof.model.groups import Kind
from flagprof.model.parts import BETWEEN, DATA

if TYPE_CHECKING:
    from flagprof.model.manifest import Partners

_NEVER_WAIT = (DATA, GC, BETWEEN)
"""Where a rank has not recorded its partners, only these parts are taken to hold no wait."""


@dataclass(eq=False)
class Team:
    """Ranks that communicate during a part, so that it takes each as long as the slowest. Mostly it is one rank."""

    watched: list[Times]
    members: list[int]
    """With those that are not watched."""


def peer_teams(ranks: list[Times], part: str) -> list[list[Team]]:
    """The teams, in lists of those that do the same work."""
    if part not in _NEVER_WAIT and any(_partners(times) is None for times in ranks):
        return []
    by_work = _by_work(_teams(ranks, part, with_started=False), part)
    # A GPU's queue can back up behind calls that it has only started. Of two teams, that could be the longer one.
    if any(len(teams) == 2 for teams in by_work):
        return _by_work(_teams(ranks, part, with_started=True), part)
    return by_work


def lone_members(team: Team, part: str) -> list[Team]:
    """Each member as a team, where they are three or more replicas that wait for only one group in the part."""
    used = {group for times in team.watched if (each := _partners(times)) for group in each.groups.get(part, ())}
    if len(team.watched) < 3 or len(used) != 1 or len({_work(times, part) for times in team.watched}) > 1:
        return []
    if any(times.rank.place.coordinates.get(Kind.TENSOR) for times in team.watched):
        return []
    return [Team([times], [times.rank.rank or 0]) for times in team.watched]


def _by_work(teams: list[Team], part: str) -> list[list[Team]]:
    by_work: dict[Hashable, list[Team]] = {}
    for team in teams:
        by_work.setdefault(frozenset(_work(times, part) for times in team.watched), []).append(team)
    return list(by_work.values())


def _teams(ranks: list[Times], part: str, with_started: bool) -> list[Team]:
    recorded = [partners for times in ranks if (partners := _partners(times))]
    used = {group for partners in recorded for group in partners.groups.get(part, ())}
    if with_started:
        used |= {group for partners in recorded for group in partners.started.get(part, ())}
    members_of = joined_sets(map(expand, used))
    teams: dict[int, Team] = {}
    for times in ranks:
        number = times.rank.rank or 0
        members = members_of.setdefault(number, {number})
        if id(members) not in teams:
            teams[id(members)] = Team([], sorted(members))
        teams[id(members)].watched.append(times)
    return list(teams.values())


def _work(times: Times, part: str) -> Hashable:
    """Equal for ranks that have the same to do in the part."""
    if part in (BETWEEN, GC):
        return None
    coordinates = times.rank.place.coordinates
    if Kind.PIPELINE not in coordinates:
        partners = _partners(times)
        may_be_a_stage = partners is not None and partners.sends
        return times.rank.rank if may_be_a_stage else None
    if part == DATA:  # Of a tensor group, only the first rank loads.
        return coordinates[Kind.PIPELINE], coordinates.get(Kind.TENSOR)
    return coordinates[Kind.PIPELINE]


def _partners(times: Times) -> Partners | None:
    return times.rank.manifest.partners if times.rank.manifest else None
