"""Find the teams that take longer than their peers over one part of the step."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from flagprof.analysis.job import lateness
from flagprof.analysis.job.watched.onset import find_stretch
from flagprof.analysis.job.watched.teams import Team
from flagprof.analysis.job.watched.times import Series

_STEPS_OF_THE_PAST = 8
_FEWEST_EARLIER_STEPS = 3


@dataclass
class Delay:
    """One team against its peers in one part."""

    part: str
    team: Team
    peers: list[Team]
    """The others. Empty where it is compared with its own past."""
    positions: list[int]
    """The places, among the compared steps, of those in which it is late. All of them if it is not."""
    late_ns: Series
    """For each of those steps."""
    is_late: bool
    has_ended: bool = False

    @property
    def per_step_ns(self) -> float:
        """For a team that is not late it is the median, so that one long pause does not read as a habit."""
        return float(self.late_ns.mean() if self.is_late else np.median(self.late_ns))


def against_peers(teams: list[Team], part: str, wall_ns: float, tests: int) -> list[Delay]:
    times_ns, positions = _recorded(teams, part)
    if not positions:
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


def _recorded(teams: list[Team], part: str) -> tuple[Series, list[int]]:
    """A row for each team over the steps that all have recorded, and those steps' places.

    A team counts with its shortest time, since the other members may also have waited for that one to arrive.
    """
    times_ns = np.array([np.min([times.of(part) for times in team.watched], axis=0) for team in teams])
    is_recorded = ~np.isnan(times_ns).any(axis=0)
    return times_ns[:, is_recorded], np.flatnonzero(is_recorded).tolist()


def _median_low(rows: Series) -> Series:
    middle: Series = np.sort(rows, axis=0)[(len(rows) - 1) // 2]
    return middle


def _judge(
    teams: list[Team], part: str, late_ns: Series, positions: list[int], wall_ns: float, tests: int, have_peers: bool
) -> list[Delay]:
    late_shares = (late_ns > lateness.least_late_ns(wall_ns)).mean(axis=1)
    delays = []
    for team, own_ns, own_share in zip(teams, late_ns, late_shares, strict=True):
        by_chance = (late_shares.sum() - own_share) / (len(teams) - 1)
        stretch = find_stretch(own_ns, wall_ns, by_chance, tests) if own_share else None
        if stretch is None and own_share and have_peers and _is_late_throughout(own_ns, late_ns, wall_ns):
            stretch = slice(int(np.argmax(own_ns > lateness.least_late_ns(wall_ns))), len(positions))
        peers = [other for other in teams if other is not team] if stretch and have_peers else []
        if stretch:
            has_ended = stretch.stop < len(positions)
            delays.append(Delay(part, team, peers, positions[stretch], own_ns[stretch], True, has_ended))
        else:
            delays.append(Delay(part, team, peers, positions, own_ns, is_late=False))
    return delays


def _is_late_throughout(own_ns: Series, all_ns: Series, wall_ns: float) -> bool:
    """On average, if not in most steps. Noise makes every rank late now and then, so the peers' mean is taken off."""
    of_peers_ns = (all_ns.mean(axis=1).sum() - own_ns.mean()) / (len(all_ns) - 1)
    is_large = lateness.is_late(float(own_ns.mean()), wall_ns)
    return is_large and lateness.is_steadily_late((own_ns - max(of_peers_ns, 0)).tolist(), wall_ns)
