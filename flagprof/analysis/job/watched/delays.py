"""Find the teams that take longer than their peers over one part of the step."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from flagprof.analysis.job import lateness
from flagprof.analysis.job.watched.onset import find_stretch
from flagprof.analysis.job.watched.peers import Peers
from flagprof.analysis.job.watched.teams import Team
from flagprof.analysis.job.watched.times import Series
from flagprof.model.events import Integers

_STEPS_OF_THE_PAST = 8
_FEWEST_EARLIER_STEPS = 3


@dataclass(eq=False, slots=True)
class Delay:
    """One team against its peers in one part."""

    part: str
    team: Team
    peers: Peers | None
    """None where it is compared with its own past."""
    positions: Integers
    """The places, among the compared steps, of those in which it is late. All of them if it is not."""
    per_step_ns: float
    """For a team that is not late it is the median, so that one long pause does not read as a habit."""
    late_steps: int
    """In how many of those steps it is late by enough to count."""
    is_late: bool
    has_ended: bool = False

    @property
    def peer_count(self) -> int:
        return len(self.peers.teams) - 1 if self.peers else 0


def against_peers(teams: list[Team], part: str, wall_ns: float, tests: int) -> list[Delay]:
    times_ns, positions = _recorded(teams, part)
    if not len(positions):
        return []
    late_ns = times_ns - _median_low(times_ns)
    return _judge(teams, part, late_ns, positions, wall_ns, tests, have_peers=True)


def against_own_past(teams: list[Team], part: str, wall_ns: float, tests: int) -> list[Delay]:
    """For teams that each have other work, as the stages of a lone pipeline do. What slows them all is left out."""
    times_ns, positions = _recorded(teams, part)
    if len(positions) < 2 * _STEPS_OF_THE_PAST:
        return []
    past_ns = np.median(times_ns[:, :_STEPS_OF_THE_PAST], axis=1, keepdims=True)
    common_growth = np.maximum(_median_low(times_ns / np.maximum(past_ns, 1)), 1)
    return _judge(teams, part, times_ns - past_ns * common_growth, positions, wall_ns, tests, have_peers=False)


def against_partners(members: list[Team], part: str, wall_ns: float, tests: int) -> list[Delay]:
    """For ranks that meet somewhere in the part, such as at its start. One may also be longer by having come early.

    So it counts only if the steps themselves grew as it became late, which no early rank causes.
    """
    delays = []
    for delay in against_peers(members, part, wall_ns, tests):
        if delay.is_late and delay.positions[0] >= _FEWEST_EARLIER_STEPS:
            period_ns = delay.team.watched[0].period_ns
            growth_ns = np.median(period_ns[delay.positions]) - np.median(period_ns[: delay.positions[0]])
            if lateness.explains(growth_ns, delay.per_step_ns):
                delays.append(delay)
    return delays


def _recorded(teams: list[Team], part: str) -> tuple[Series, Integers]:
    """A row for each team over the steps that all have recorded, and those steps' places.

    A team counts with its shortest time, since the other members may also have waited for that one to arrive.
    """
    firsts = np.cumsum([0, *(len(team.watched) for team in teams[:-1])])
    times_ns = np.minimum.reduceat([times.of(part) for team in teams for times in team.watched], firsts)
    is_recorded = ~np.isnan(times_ns).any(axis=0)
    return times_ns[:, is_recorded], np.flatnonzero(is_recorded)


def _median_low(rows: Series) -> Series:
    middle: Series = np.sort(rows, axis=0)[(len(rows) - 1) // 2]
    return middle


def _judge(
    teams: list[Team], part: str, late_ns: Series, positions: Integers, wall_ns: float, tests: int, have_peers: bool
) -> list[Delay]:
    is_late = late_ns > lateness.least_late_ns(wall_ns)
    late_shares = is_late.mean(axis=1)
    by_chance = (late_shares.sum() - late_shares) / (len(teams) - 1)
    sum_of_means_ns = late_ns.mean(axis=1).sum()
    peers = Peers(teams) if have_peers else None
    medians_ns = np.median(late_ns, axis=1).tolist()
    delays = []
    for row, (team, late_steps) in enumerate(zip(teams, is_late.sum(axis=1).tolist(), strict=True)):
        stretch = find_stretch(late_ns[row], wall_ns, by_chance[row], tests) if late_steps else None
        if stretch is None and late_steps and peers:
            of_peers_ns = (sum_of_means_ns - late_ns[row].mean()) / (len(teams) - 1)
            if _is_late_throughout(late_ns[row], of_peers_ns, wall_ns):
                stretch = slice(int(np.argmax(is_late[row])), len(positions))
        if stretch is None:
            delays.append(Delay(part, team, peers, positions, medians_ns[row], late_steps, is_late=False))
            continue
        mean_ns = float(late_ns[row, stretch].mean())
        late_steps = int(is_late[row, stretch].sum())
        has_ended = stretch.stop < len(positions)
        delays.append(Delay(part, team, peers, positions[stretch], mean_ns, late_steps, True, has_ended))
    return delays


def _is_late_throughout(own_ns: Series, of_peers_ns: float, wall_ns: float) -> bool:
    """On average, if not in most steps. Noise makes every rank late now and then, so the peers' mean is taken off."""
    is_large = lateness.is_late(float(own_ns.mean()), wall_ns)
    return is_large and lateness.is_steadily_late((own_ns - max(of_peers_ns, 0)).tolist(), wall_ns)
