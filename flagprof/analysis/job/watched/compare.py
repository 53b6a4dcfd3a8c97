"""Name the ranks that are slow in a part of their steps.

A whole step takes as long on the ranks that wait as on the late one. A part in which nobody waits does not.
"""

from __future__ import annotations

import numpy as np

from flagprof.analysis.job import lateness
from flagprof.analysis.job.standings import Cause, Comparison, Standing
from flagprof.analysis.job.watched.causes import find_causes
from flagprof.analysis.job.watched.delays import Delay, against_own_past, against_partners, against_peers
from flagprof.analysis.job.watched.teams import Team, lone_members, peer_teams
from flagprof.analysis.job.watched.times import GC, Times
from flagprof.config.selection import compact
from flagprof.model.events import Integers, Mask
from flagprof.model.parts import BACKWARD, BETWEEN, CHECKPOINT, DATA, EVALUATION, FORWARD, OPTIMIZER, OTHER
from flagprof.model.record_columns import ABSENT
from flagprof.model.summary import Rank, Run
from flagprof.model.watched import TimedSteps

_PARTS = (DATA, GC, FORWARD, BACKWARD, OPTIMIZER, BETWEEN, OTHER)
"""The later in this order, the likelier that a part holds some wait for another rank that nothing shows."""
_OF_THE_STEP = (FORWARD, BACKWARD, OPTIMIZER, OTHER)
_SLOWER = 1.1
"""Steps that have grown this many times as long, with nobody named, leave the answer open."""
_FEWEST_STEPS = 8
"""For the answer that nobody is late."""


def watched_ranks(run: Run) -> list[Rank]:
    """For each rank, the last attempt that has steps which were only watched."""
    last_of_each = {rank.rank: rank for rank in run.ranks if rank.watched_steps}
    return list(last_of_each.values())


def compare_watched(ranks: list[Rank]) -> Comparison:
    result = Comparison()
    numbers = _comparable_steps(ranks)
    if not len(numbers):
        return result
    all_times = [Times(rank, numbers) for rank in ranks]
    wall_ns = float(np.median([times.period_ns for times in all_times]))
    peers = {part: peer_teams(all_times, part) for part in _PARTS}
    tests = len(ranks) * len(_PARTS)
    delays = [delay for part in _PARTS for delay in _delays_in(part, peers[part], wall_ns, tests)]

    group = compact(rank.rank or 0 for rank in ranks)
    standings = {times: _standing(times, group) for times in all_times}
    for delay in delays:
        for times in delay.team.watched:
            if not delay.is_late and delay.per_step_ns > standings[times].late_ns:
                _fill_in(standings[times], delay)
    for delay, causes in _own_delays(delays).items():
        is_one_of_several = len(delay.team.members) > 1 and (len(causes) > 1 or Cause.HOST not in causes.values())
        among = compact(delay.team.members) if is_one_of_several else None
        for times, cause in causes.items():
            standing = standings[times]
            _fill_in(standing, delay)
            standing.cause = cause
            standing.part = delay.part
            standing.among = among
            standing.since_step = int(numbers[delay.positions[0]])
            standing.until_step = int(numbers[delay.positions[-1]]) if delay.has_ended else None
    for standing in standings.values():
        result.add(standing)
    result.stragglers.sort(key=lambda standing: -standing.late_ns)
    result.watched = result.ranks
    result.unseen_parts = [part for part in _OF_THE_STEP if not _is_compared(all_times, part, peers[part])]
    if result.stragglers:
        result.conclusive = True
    elif remark := _slowing(all_times[0], numbers):
        result.remarks.append(remark)
    elif len(numbers) >= _FEWEST_STEPS and FORWARD not in result.unseen_parts:
        timed = _count_timed_steps(all_times)
        result.conclusive = timed >= _FEWEST_STEPS
        if not result.conclusive:
            result.remarks.append(f"Only {timed} of {len(numbers)} steps were timed on every GPU. Watch more steps.")
    return result


def _count_timed_steps(ranks: list[Times]) -> int:
    """Those whose forward pass has a time on every rank."""
    is_timed = ~np.isnan([times.of(FORWARD) for times in ranks])
    return int(is_timed.all(axis=0).sum())


def _comparable_steps(ranks: list[Rank]) -> Integers:
    """The numbers of those that all have watched after another, and that nothing disturbed.

    Starting and stopping the profiler holds a rank up too, before each captured step and before the next.
    """
    all_watched = [watched for rank in ranks if (watched := rank.watched_steps)]
    usable = [watched.numbers[(watched.before_ns != ABSENT) & ~_has_chores(watched)] for watched in all_watched]
    numbers, counts = np.unique(np.concatenate(usable), return_counts=True)
    captured = np.array([step.step for rank in ranks for step in rank.captured_steps], np.int64)
    return np.setdiff1d(numbers[counts >= len(ranks)], np.append(captured, captured + 1))


def _has_chores(steps: TimedSteps) -> Mask:
    """A checkpoint or an evaluation may fall to one rank, which is no fault of that rank's.

    Some trainers pass through those functions at every step, to find nothing to do.
    """
    chores_ns = np.zeros(len(steps), np.int64)
    for parts in (steps.host.inside_ns, steps.host.before_ns):
        for name in {CHECKPOINT, EVALUATION}.intersection(parts.names):
            chores_ns += parts.column(name)[steps.rows]
    has_chores: Mask = chores_ns > lateness.LATE_SHARE * steps.host_ns
    return has_chores


def _delays_in(part: str, by_work: list[list[Team]], wall_ns: float, tests: int) -> list[Delay]:
    delays = [delay for teams in by_work if len(teams) > 1 for delay in against_peers(teams, part, wall_ns, tests)]
    lone = [teams[0] for teams in by_work if len(teams) == 1]
    # A stage waits for the others outside its passes.
    if len(lone) > 1 and part in (DATA, FORWARD, BACKWARD):
        delays += against_own_past(lone, part, wall_ns, tests)
    elif len(lone) == 1 and part == FORWARD and (members := lone_members(lone[0], part)):
        delays += against_partners(members, part, wall_ns, tests)
    return delays


def _own_delays(delays: list[Delay]) -> dict[Delay, dict[Times, Cause]]:
    """Without those that may only be the effect of one in an earlier part."""
    found: dict[Delay, dict[Times, Cause]] = {}
    named_for: dict[Times, Delay] = {}
    largest_ns: dict[str, float] = {}
    for delay in delays:
        if not delay.is_late or _may_be_an_effect(delay, named_for, largest_ns):
            continue
        causes = find_causes(delay)
        for times in named_for.keys() & causes.keys():  # A rank is named once, for its largest delay.
            other = named_for[times]
            del (found[other] if other.per_step_ns < delay.per_step_ns else causes)[times]
        found[delay] = causes
        named_for.update(dict.fromkeys(causes, delay))
        largest_ns[delay.part] = max(delay.per_step_ns, largest_ns.get(delay.part, delay.per_step_ns))
    return found


def _may_be_an_effect(delay: Delay, named_for: dict[Times, Delay], largest_ns: dict[str, float]) -> bool:
    """Of the delays that were found so far: `named_for` has them by rank, and `largest_ns` the largest by part."""
    for earlier in (named_for[times] for times in delay.team.watched if times in named_for):
        is_too_small = earlier.part in (DATA, GC) and not lateness.explains(earlier.per_step_ns, delay.per_step_ns)
        if earlier.part != delay.part and not is_too_small:
            return True
    # Among three or more, the usual time is that of the ranks that wait.
    elsewhere_ns = (time_ns for part, time_ns in largest_ns.items() if part != delay.part)
    return delay.peer_count < 2 and any(lateness.explains(time_ns, delay.per_step_ns) for time_ns in elsewhere_ns)


def _standing(times: Times, group: str) -> Standing:
    input_ns = times.of(DATA)[~np.isnan(times.of(DATA))]
    return Standing(
        rank=times.rank.rank or 0,
        host=times.rank.host,
        group=group,
        steps=len(times.period_ns),
        late_steps=0,
        late_ns=0,
        wall_ns=float(times.period_ns.mean()),
        input_ns=float(input_ns.mean()) if len(input_ns) else None,
        stage=times.rank.pipeline_stage,
    )


def _fill_in(standing: Standing, delay: Delay) -> None:
    standing.steps = len(delay.positions)
    standing.late_steps = delay.late_steps
    standing.late_ns = delay.per_step_ns


def _is_compared(ranks: list[Times], part: str, by_work: list[list[Team]]) -> bool:
    """Whether every rank has a peer that does the same part without it."""
    have_peers = bool(by_work) and all(len(teams) > 1 for teams in by_work)
    return have_peers and bool(np.nansum([times.of(part) for times in ranks], axis=1).all())


def _slowing(times: Times, numbers: Integers) -> str | None:
    """A remark if the last quarter of the steps is slower than the first."""
    quarter = len(numbers) // 4
    if quarter < _FEWEST_STEPS // 2:
        return None
    early_ns, late_ns = (np.median(each) for each in (times.period_ns[:quarter], times.period_ns[-quarter:]))
    if late_ns < _SLOWER * early_ns:
        return None
    # The sum of the differences from the middle falls until the change, and rises from there.
    turn = int(np.argmin(np.cumsum(np.sign(times.period_ns - (early_ns + late_ns) / 2))))
    since = numbers[min(turn + 1, len(numbers) - 1)]
    return f"Steps went from {early_ns / 1e6:.2f} to {late_ns / 1e6:.2f} ms at about step {since}."
