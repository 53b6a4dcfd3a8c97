"""Which rank holds the others up, and why.

A collective ends for all its ranks together, so the rank that comes last spends the least time in it. Only durations
are compared, so the hosts' clocks need not agree.
"""

from __future__ import annotations

import copy
from collections import Counter
from dataclasses import dataclass, field
from statistics import fmean, median, median_high, median_low

from flagprof.analysis.statistics import Estimate, student
from flagprof.config.selection import compact
from flagprof.errors import FlagprofError
from flagprof.model.categories import COMMUNICATION, categorise, computing_ns
from flagprof.model.summary import Rank, Run, Step
from flagprof.model.verdicts import Level

LATE_SHARE = 0.05
"""A rank is late in a step from this share of the step's wall time."""
_VERY_LATE_SHARE = 0.25


@dataclass
class Standing:
    """One rank against its peers. Times are means for a step."""

    rank: int
    host: str | None
    group: str
    steps: int
    late_steps: int
    late_ns: float
    """How much less it waits than its peers do."""
    wall_ns: float
    wait_ns: float | None = None
    transfer_ns: float | None = None
    """The least that any of the group spent in collectives, which stands for the time to move the data."""
    compute_ns: float | None = None
    input_ns: float | None = None
    cause: str | None = None
    """For a straggler: `compute`, `input` or `host`."""


@dataclass
class Comparison:
    stragglers: list[Standing] = field(default_factory=list)
    ranks: list[Standing] = field(default_factory=list)
    conclusive: bool = False
    """Some ranks could be compared over two steps or more."""
    unseen_ranks: int = 0
    """How many of the job's ranks have no trace here. A wait for one of them looks like transfer."""
    uncompared_ranks: list[int] = field(default_factory=list)
    """Those with a trace but no peer, or no usable step. The same holds for them."""
    remarks: list[str] = field(default_factory=list)
    """Long waits that make no rank a straggler."""
    warnings: list[str] = field(default_factory=list)
    watched: list[Standing] = field(default_factory=list)
    """The ranks over the steps that were only watched."""


def compare_ranks(run: Run) -> Comparison:
    result = Comparison()
    latest = _one_for_each_rank(run, result)
    watched = {rank.rank: rank for rank in run.ranks if any(step.only_watched for step in rank.steps)}
    if len(latest) < 2 <= len(watched):
        result = _compare_watched(list(watched.values()))
        result.warnings.append("Only step times were recorded. To see inside the steps, use `flagprof trigger`.")
        return result
    if len(latest) < 2:
        unnumbered = [rank for rank in run.ranks if rank.rank is None and rank.counted_steps]
        if len(unnumbered) > 1:
            raise FlagprofError(
                f"{run.path} has steps of {len(unnumbered)} processes, but does not say which rank each is. "
                "Record one file for each rank, named like rank-0.json. `flagprof steps` shows the processes."
            )
        raise FlagprofError(
            f"{run.path} has steps of {len(latest)} known rank(s), and comparing takes two. Set profile_ranks to more, "
            "or name the files like rank-0.json."
        )
    result.unseen_ranks = max(0, max(rank.world_size or 0 for rank in latest.values()) - len(latest))
    for peers in _groups(list(latest.values())):
        _compare_group(peers, result)
    result.uncompared_ranks = sorted(set(latest) - {standing.rank for standing in result.ranks})
    if len(watched) > 1:
        _add_watched(result, _compare_watched(list(watched.values())))
    result.ranks.sort(key=lambda standing: standing.rank)
    result.stragglers.sort(key=lambda standing: -standing.late_ns)
    return result


def _add_watched(result: Comparison, watched: Comparison) -> None:
    """A rank may be late in the many steps that were only watched, and on time in the few that were captured."""
    result.watched = watched.watched
    named = {standing.rank for standing in result.stragglers}
    result.stragglers += [standing for standing in watched.stragglers if standing.rank not in named]
    result.conclusive |= watched.conclusive


def _one_for_each_rank(run: Run, result: Comparison) -> dict[int, Rank]:
    """Each rank's last attempt. A profiler with a schedule leaves one file for each of its cycles."""
    cycles: dict[int, list[Rank]] = {}
    repeated = False
    for rank in run.ranks:
        if rank.rank is None or not rank.counted_steps:
            continue
        earlier = [each for each in cycles.get(rank.rank, ()) if each.attempt == rank.attempt]
        if {step.step for each in earlier for step in each.steps} & {step.step for step in rank.steps}:
            earlier, repeated = [], True
        cycles[rank.rank] = [*earlier, rank]
    if repeated:
        result.warnings.append("Some ranks have several traces. The last of each is used; give the folder of one job.")
    return {number: _joined(parts) for number, parts in cycles.items()}


def _joined(parts: list[Rank]) -> Rank:
    whole, *others = copy.deepcopy(parts) if len(parts) > 1 else parts  # Absorbing changes both sides.
    for other in others:
        whole.absorb(other)
    return whole


def _compare_watched(ranks: list[Rank]) -> Comparison:
    """Step records show who is held up between steps. Inside a step, the late and the waiting take equally long."""
    result = Comparison()
    timed = [{step.step: step for step in rank.steps if step.before_ns is not None} for rank in ranks]
    # Starting and stopping the profiler holds a rank up between steps too.
    captured = {step.step for rank in ranks for step in rank.steps if not step.only_watched}
    numbers = set(timed[0]).intersection(*timed) - captured - {number + 1 for number in captured}
    table = [[steps[number] for steps in timed] for number in sorted(numbers)]
    usual = [median_low(step.before_ns or 0 for step in row) for row in table]
    group = compact(rank.rank or 0 for rank in ranks)
    for column, rank in enumerate(ranks if table else ()):
        late = [(row[column].before_ns or 0) - ns for row, ns in zip(table, usual, strict=True)]
        wall_ns = fmean(row[column].host_ns + (row[column].before_ns or 0) for row in table)
        often = sum(ns > LATE_SHARE * wall_ns for ns in late)
        result.ranks.append(Standing(rank.rank or 0, rank.host, group, len(table), often, max(fmean(late), 0), wall_ns))
        if _steadily(late, wall_ns):
            result.ranks[-1].cause, result.conclusive = "host", True
            result.stragglers.append(result.ranks[-1])
    result.watched = result.ranks
    return result


def _groups(ranks: list[Rank]) -> list[list[Rank]]:
    """Pipeline stages differ by design. Where the stage is not known, ranks that communicate alike are peers."""
    stages: dict[int, list[Rank]] = {}
    alike: dict[int, list[Rank]] = {}
    for rank in ranks:
        if (stage := rank.pipeline_stage) is not None:
            stages.setdefault(stage, []).append(rank)
        else:
            alike.setdefault(_calls(rank, communication=True), []).append(rank)
    # A rank that only communicates more than others, as one that gathers their metrics does, is still their peer.
    for count in sorted(count for count, peers in alike.items() if len(peers) == 1):
        own = _calls(alike[count][0], communication=False)
        for fewer, peers in alike.items():
            if fewer < count and len(peers) > 1 and _calls(peers[0], communication=False) == own:
                peers += alike.pop(count)
                break
    return [*stages.values(), *alike.values()]


def _calls(rank: Rank, communication: bool) -> int:
    """A usual step's collectives, or its other kernels."""
    return median_high(
        sum(
            calls
            for index, calls in zip(step.usage.name, step.usage.calls, strict=True)
            if (categorise(rank.names[index]) == COMMUNICATION) == communication
        )
        for step in rank.counted_steps
    )


def _compare_group(peers: list[Rank], result: Comparison) -> None:
    numbers = [rank.rank or 0 for rank in peers]
    group = compact(numbers)
    usable = [
        {step.step: step for step in rank.counted_steps if all(each.level < Level.SUSPECT for each in step.caveats)}
        for rank in peers
    ]
    shared = sorted(set(usable[0]).intersection(*usable))
    if left_out := {step.step for rank in peers for step in rank.steps if not step.only_watched}.difference(shared):
        result.warnings.append(
            f"Step(s) {compact(left_out)} are not whole on all of rank(s) {group}, and are left out."
        )
    table = [[steps[number] for steps in usable] for number in shared]
    table = [row for row in table if all(step.collective_ns for step in row)]
    if len(peers) < 2 or not table:
        why = "no other rank does the same work" if len(peers) < 2 else "no shared step has collectives"
        result.warnings.append(f"Rank(s) {group} cannot be compared: {why}.")
        return
    if len(table) < 2:
        result.warnings.append(f"Rank(s) {group} share one step, which cannot tell a straggler from chance.")
    result.conclusive |= len(table) > 1

    # For each step, what a rank that is on time has. The upper median is one, even where half the ranks are late.
    usual = [median_high(_collective_ns(step) for step in row) for row in table]
    least = [min(_collective_ns(step) for step in row) for row in table]
    walls = [median(step.wall_ns or 0 for step in row) for row in table]
    late = [[usual[i] - _collective_ns(row[column]) for i, row in enumerate(table)] for column in range(len(peers))]
    very_late = Counter(c for c, own in enumerate(late) for i, ns in enumerate(own) if ns > _VERY_LATE_SHARE * walls[i])
    for column, (rank, own) in enumerate(zip(peers, late, strict=True)):
        steps = [row[column] for row in table]
        when = [i for i, ns in enumerate(own) if ns > LATE_SHARE * walls[i]]
        standing = Standing(
            rank=numbers[column],
            host=rank.host,
            group=group,
            steps=len(steps),
            late_steps=len(when),
            late_ns=max(fmean(own), 0),
            wall_ns=fmean(step.wall_ns or 0 for step in steps),
            wait_ns=fmean(_collective_ns(step) for step in steps) - fmean(least),
            transfer_ns=fmean(least),
            compute_ns=fmean(map(_compute_ns, steps)),
            input_ns=_mean_input_ns(steps),
        )
        result.ranks.append(standing)
        # Now and then but by a lot counts too, unless the others do that about as often.
        others = (very_late.total() - very_late[column]) / (len(peers) - 1)
        if _steadily(own, fmean(walls)) or very_late[column] >= max(2, 4 * others + 2 * bool(others)):
            standing.cause = _cause([(table[i], own[i]) for i in when], column)
            result.stragglers.append(standing)
        elif very_late[column] and very_late[column] == very_late.total():
            worst = max(when, key=own.__getitem__)
            result.remarks.append(
                f"Rank {standing.rank} was late once, by {own[worst] / 1e6:.2f} ms in step {steps[worst].step}."
            )
        elif _steadily([-ns for ns in own], fmean(walls)):
            result.remarks.append(
                f"Rank {standing.rank} waits {-fmean(own) / 1e6:.2f} ms a step longer than most of rank(s) {group}: "
                "they are late together, or it has less work."
            )


def _collective_ns(step: Step) -> int:
    """Only steps that have collectives are compared."""
    return step.collective_ns or 0


def _mean_input_ns(steps: list[Step]) -> float | None:
    times = [step.input_ns for step in steps if step.input_ns is not None]
    return fmean(times) if times else None


def _steadily(late: list[int], wall_ns: float) -> bool:
    estimate = Estimate.of(late)
    if estimate.variance is None:
        return False
    noise: float = student(estimate.freedom, 0.95) * estimate.variance**0.5
    return estimate.mean > max(noise, LATE_SHARE * wall_ns)


def _cause(late_steps: list[tuple[list[Step], int]], column: int) -> str:
    """Compute or input, where the rank's excess of it explains half of the lateness. Otherwise it is the host."""
    excess = {"compute": 0.0, "input": 0.0}
    for row, _ in late_steps:
        on_time = sorted(row, key=_collective_ns)[len(row) // 2 :]
        excess["compute"] += _compute_ns(row[column]) - median(map(_compute_ns, on_time))
        excess["input"] += (row[column].input_ns or 0) - median(step.input_ns or 0 for step in on_time)
    cause = max(excess, key=lambda name: excess[name])
    return cause if 2 * excess[cause] >= sum(ns for _, ns in late_steps) else "host"


def _compute_ns(step: Step) -> int:
    return computing_ns(step.parts) if step.computing_ns is None else step.computing_ns
