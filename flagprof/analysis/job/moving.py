"""Find lateness that moves from rank to rank, which makes no rank a straggler and still slows every step."""

from __future__ import annotations

from collections.abc import Callable, Collection

import numpy as np
from numpy.typing import NDArray

from flagprof.analysis.job import lateness
from flagprof.analysis.job.members import Ranks
from flagprof.analysis.job.shared_steps import Times, whole_on_all
from flagprof.analysis.job.standings import Cause, Comparison, Evidence, Pauses, Standing, UnevenWork

_LEAST_SHARE_IN_ONE_GAP = 1 / 3
"""A pause is a long stretch of nothing, where noise is many short ones."""
_MOVING_WORK_FACTOR = 2
"""By noise alone some rank computes longest in each step, so that must cost this many times as much to count."""
_UNSEEN_PAUSE_FACTOR = 2
"""With no GPU there are no gaps to go by, so a pause must be this many times as long to count."""

_Matrix = NDArray[np.float64]
"""A row for each rank, and a column for each step."""


def add_what_moves(groups: list[Ranks], in_pipeline: bool, result: Comparison) -> None:
    """Stragglers stay out of it, unless it shows that they were only unlucky more often than the others."""
    settled = {*result.uncompared_ranks, *(rank for uneven in result.uneven_work for rank in uneven.ranks)}
    now_and_then = [each for each in result.stragglers if each.cause is not Cause.COMPUTE and _is_seldom_late(each)]
    stragglers = {each.rank for each in result.stragglers}
    movement = _Movement(groups, settled | stragglers, in_pipeline)
    result.pauses = movement.pauses()
    if now_and_then:
        others = stragglers - {each.rank for each in now_and_then}
        pauses = _Movement(groups, settled | others, in_pipeline).pauses()
        if pauses and all(_is_one_of_many(each, pauses) for each in now_and_then):
            result.pauses = pauses
            _clear(result, now_and_then)
    if uneven := movement.uneven_work():
        by_compute = [each for each in result.stragglers if each.cause is Cause.COMPUTE]
        unlucky = [each for each in by_compute if lateness.explains(uneven.late_ns, each.late_ns)]
        uneven.ranks = sorted([*uneven.ranks, *(each.rank for each in unlucky)])
        result.uneven_work.append(uneven)
        _clear(result, unlucky)


def _is_seldom_late(standing: Standing) -> bool:
    return 2 * standing.late_steps <= standing.steps


def _is_one_of_many(standing: Standing, pauses: Pauses) -> bool:
    return standing.rank in pauses.ranks and 2 * standing.late_steps <= pauses.paused_steps


def _clear(result: Comparison, standings: list[Standing]) -> None:
    for standing in standings:
        standing.cause = None
    result.stragglers = [each for each in result.stragglers if each.cause]


class _Movement:
    """By how much each rank differs in each step from what is usual for its peers, and for the job in that step."""

    def __init__(self, groups: list[Ranks], excluded: Collection[int], in_pipeline: bool) -> None:
        peers = [[rank for rank in group if rank not in excluded] for group in groups]
        ranks = {rank: summary for group in groups for rank, summary in group.items() if rank not in excluded}
        self._ranks = np.array(list(ranks))
        self._group_of_row = np.repeat(np.arange(len(peers)), [len(group) for group in peers])
        self._steps: list[list[Times]] = []
        for steps in whole_on_all(ranks).values():
            times = [each for step in steps.values() if (each := Times.of(step, in_pipeline))]
            if len(times) == len(steps):
                self._steps.append(times)
        self._is_possible = len(ranks) > 1 and len(self._steps) > 1
        self._wall_ns = float(np.median(self._matrix(lambda times: times.wall_ns))) if self._is_possible else 0

    def uneven_work(self) -> UnevenWork | None:
        if not self._is_possible:
            return None
        excess_ns = self._excess(lambda times: times.compute_ns)
        worst_ns = float(excess_ns.max(axis=0).mean())
        is_late = excess_ns > lateness.least_late_ns(self._wall_ns)
        if not lateness.is_late(worst_ns / _MOVING_WORK_FACTOR, self._wall_ns) or not _moves(excess_ns, is_late):
            return None
        return UnevenWork(self._ranks[is_late.any(axis=1)].tolist(), worst_ns, Evidence.MOVES)

    def pauses(self) -> Pauses | None:
        if not self._is_possible:
            return None
        late_ns = self._excess(lambda times: -times.held_ns)
        is_pause = late_ns > lateness.least_late_ns(self._wall_ns)
        is_pause &= ~lateness.explains(self._excess(lambda times: times.compute_ns), late_ns)
        if all(times.gap_ns is not None for step in self._steps for times in step):
            longer_gap_ns = self._excess(lambda times: times.gap_ns or 0)
            usual_gap_ns = self._usual(self._matrix(lambda times: times.gap_ns or 0))
            in_gap = (longer_gap_ns >= _LEAST_SHARE_IN_ONE_GAP * late_ns) & (longer_gap_ns > usual_gap_ns)
            is_pause &= in_gap | lateness.explains(self._excess(lambda times: times.before_ns), late_ns)
        else:
            is_pause &= late_ns > _UNSEEN_PAUSE_FACTOR * lateness.least_late_ns(self._wall_ns)
        if not _moves(late_ns, is_pause):
            return None
        input_ns = self._excess(lambda times: times.input_ns or 0)
        return Pauses(
            ranks=self._ranks[is_pause.any(axis=1)].tolist(),
            steps=len(self._steps),
            paused_steps=int(is_pause.any(axis=0).sum()),
            pause_ns=float(late_ns[is_pause].mean()),
            in_input=bool(lateness.explains(input_ns[is_pause].sum(), late_ns[is_pause].sum())),
        )

    def _matrix(self, figure: Callable[[Times], float]) -> _Matrix:
        return np.array([[figure(times) for times in step] for step in self._steps], np.float64).T

    def _usual(self, values: _Matrix) -> _Matrix:
        """For each rank, the lower median over its group and all steps."""
        usual = np.zeros((len(values), 1))
        for group in np.unique(self._group_of_row):
            rows = self._group_of_row == group
            usual[rows] = _lower_median(values[rows].ravel())
        return usual

    def _excess(self, figure: Callable[[Times], float]) -> _Matrix:
        values = self._matrix(figure)
        values -= self._usual(values)
        result: _Matrix = values - _lower_median(values)
        return result


def _lower_median(values: _Matrix) -> _Matrix:
    """Along the first axis."""
    result: _Matrix = np.sort(values, axis=0)[(len(values) - 1) // 2]
    return result


def _moves(excess_ns: _Matrix, is_late: NDArray[np.bool_]) -> bool:
    """Whether the latest rank of one step is on time in another, in which some other rank is late."""
    steps = np.flatnonzero(is_late.any(axis=0))
    latest = np.where(is_late, excess_ns, -np.inf).argmax(axis=0)[steps]
    return bool((~is_late[np.ix_(latest, steps)]).any())
