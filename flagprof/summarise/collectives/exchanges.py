"""Each step's exchanges, with how much of each held the rank up."""

from __future__ import annotations

import re

import numpy as np

from flagprof.config.selection import PHASE_PREFIX
from flagprof.model.categories import COMMUNICATION, COPIES, OTHER, Rules
from flagprof.model.collectives import MICROBATCH_PATTERN, WAIT
from flagprof.model.events import NONE, Events, Integers, Mask, Trace, distinct, ends
from flagprof.model.exchanges import Exchange, Exchanges, Schedule, Timing, Traffic
from flagprof.model.groups import Place, kind_of
from flagprof.model.intervals import IntervalSet
from flagprof.model.step import Step
from flagprof.model.summary import Rank, Unit
from flagprof.model.timeline import Mark, Timeline
from flagprof.summarise.collectives.find import find_work
from flagprof.summarise.collectives.work import Work, in_categories, own_rows


def add_communication(rank: Rank, timeline: Timeline, categories: Rules) -> None:
    """Fill in the rank's place in its job, and each step's exchanges and schedule."""
    rules = tuple((name, pattern) for name, pattern in categories if name == COMMUNICATION)
    steps = rank.steps
    if not steps and (mark := _around_all_calls(timeline.trace)):
        timeline = Timeline(timeline.trace, [mark], timeline)
        steps = [Step(mark.step, host_ns=mark.end_ns - mark.start_ns)]
    by_step = _exchanges_by_step(timeline, rules, rank.unit)
    for step, exchanges, schedule in zip(steps, by_step, _schedules_by_step(timeline), strict=True):
        step.exchanges = Exchanges.of(exchanges)
        step.traffic = traffic_of(exchanges)
        step.blocked_ns = sum(exchange.timing.blocked_ns for exchange in exchanges if exchange.timing)
        step.schedule = schedule
    if not rank.steps and any(by_step):
        rank.whole = steps[0]
    used = {message.group for exchanges in by_step for exchange in exchanges for message in exchange.messages}
    rank.place = Place.in_groups(rank.rank, [*used, *timeline.trace.info.groups])


def _around_all_calls(trace: Trace) -> Mark | None:
    tables = [table for table in (trace.calls, trace.ranges) if len(table)]
    if not tables:
        return None
    start_ns = min(int(table["start_ns"].min()) for table in tables)
    end_ns = max(int(ends(table).max()) for table in tables)
    processes, counts = np.unique(np.concatenate([table["process"] for table in tables]), return_counts=True)
    return Mark(0, start_ns, end_ns + 1, int(processes[counts.argmax()]))


def _exchanges_by_step(timeline: Timeline, rules: Rules, unit: Unit) -> list[list[Exchange]]:
    by_step: list[list[Exchange]] = [[] for _ in timeline.marks]
    work = find_work(timeline, rules) if timeline.marks else []
    if not work:
        return by_step
    called_ns = np.array([each.called_ns for each in work], np.int64)
    steps = timeline.step_at(called_ns, np.full(len(work), timeline.marks[0].process))
    wall_starts, _ = timeline.walls()
    exposed_ns, blocked_ns = _held_up(timeline, work, called_ns, _computation(timeline, rules, unit), unit)
    for index, (each, step) in enumerate(zip(work, steps.tolist(), strict=True)):
        if step == NONE:
            continue
        timing = None
        if each.span:
            start_ns, end_ns = each.span
            offset_ns = start_ns - int(wall_starts[step])
            timing = Timing(offset_ns, end_ns - start_ns, int(exposed_ns[index]), int(blocked_ns[index]))
        by_step[step].append(Exchange(tuple(each.messages), timing))
    return by_step


def traffic_of(exchanges: list[Exchange]) -> dict[str, Traffic]:
    """By kind of group."""
    by_kind: dict[str, Traffic] = {}
    for exchange in exchanges:
        traffic = by_kind.setdefault(kind_of(exchange.messages[0]).value, Traffic())
        if exchange.timing:
            traffic.exposed_ns += exchange.timing.exposed_ns
        for message in exchange.messages:
            traffic.calls += 1
            if message.bytes is None:
                traffic.bytes = None
            elif traffic.bytes is not None:
                traffic.bytes += message.bytes
    return by_kind


def _schedules_by_step(timeline: Timeline) -> list[Schedule | None]:
    """None for a step in which no forward pass is marked."""
    trace = timeline.trace
    forwards = _passes(trace, "forward")
    counts = timeline.per_step(timeline.step_at(forwards["start_ns"], forwards["process"]))
    named = trace.ranges[trace.named(trace.ranges, MICROBATCH_PATTERN)]
    chunks: list[set[str]] = [set() for _ in range(len(timeline.marks) + 1)]
    for name, step in zip(named["name"], timeline.step_at(named["start_ns"], named["process"]), strict=True):
        chunks[step].add(trace.strings[name].rpartition(":")[2])
    return [
        Schedule(int(counts[index]), len(chunks[index]) or None) if counts[index] else None
        for index in range(len(timeline.marks))
    ]


def _passes(trace: Trace, phases: str) -> Events:
    result: Events = trace.ranges[trace.named(trace.ranges, re.compile(f"^{PHASE_PREFIX}(?:{phases})$"))]
    return result


def _held_up(
    timeline: Timeline, work: list[Work], called_ns: Integers, computation: IntervalSet, unit: Unit
) -> tuple[Integers, Integers]:
    """For each piece of work, its exposed time and its blocked time."""
    owner, starts, stops = _divide_time(work)
    exposed_ns = stops - starts - computation.between(starts, stops)

    # What was called between two passes may run on beside the next, whose idle moments are then not its doing.
    passes = _passes(timeline.trace, "forward|backward")
    is_between_passes = ~IntervalSet.of(passes).holds(called_ns)
    running = _on_device(timeline, passes) if unit is Unit.KERNELS else IntervalSet.of(passes)
    unhidden_ns = stops - starts - computation.union(running).between(starts, stops)
    blocked_ns = np.where(is_between_passes[owner], unhidden_ns, exposed_ns)

    trace = timeline.trace
    waits = trace.ranges[trace.named(trace.ranges, WAIT)]
    if len(waits):
        is_awaited = np.array([each.messages[0].ends_when_awaited for each in work])[owner]
        exposed_ns[is_awaited] = IntervalSet.of(waits).between(starts[is_awaited], stops[is_awaited])
        blocked_ns[is_awaited] = exposed_ns[is_awaited]

    totals = np.zeros((2, len(work)), np.int64)
    np.add.at(totals[0], owner, exposed_ns)
    np.add.at(totals[1], owner, blocked_ns)
    return totals[0], totals[1]


def _divide_time(work: list[Work]) -> tuple[Integers, Integers, Integers]:
    """The time in which any of the work ran, as pieces: each one's owner, start and stop."""
    timed = sorted(((each.span, index) for index, each in enumerate(work) if each.span), key=lambda pair: -pair[0][1])
    spans = np.array([span for span, _ in timed], np.int64).reshape(-1, 2)
    edges = distinct(spans)
    owner = np.full(max(len(edges) - 1, 0), NONE, np.int64)
    for (_, index), (first, last) in zip(timed, np.searchsorted(edges, spans).tolist(), strict=True):
        owner[first:last] = index  # What ends earlier comes later in this loop, and so wins.
    is_owned = owner != NONE
    return owner[is_owned], edges[:-1][is_owned], edges[1:][is_owned]


def _on_device(timeline: Timeline, passes: Events) -> IntervalSet:
    """From the first to the last kernel of each pass."""
    if not len(passes):
        return IntervalSet.of(passes)
    kernels = timeline.trace.kernels
    passes = np.sort(passes, order="start_ns")
    position = np.searchsorted(passes["start_ns"], timeline.kernel_launch_ns, side="right") - 1
    is_inside = (position >= 0) & (kernels["start_ns"] != NONE)
    is_inside[is_inside] = timeline.kernel_launch_ns[is_inside] < ends(passes)[position[is_inside]]
    used, own = np.unique(position[is_inside], return_inverse=True)
    starts = np.full(len(used), np.iinfo(np.int64).max)
    stops = np.zeros(len(used), np.int64)
    np.minimum.at(starts, own, kernels["start_ns"][is_inside])
    np.maximum.at(stops, own, ends(kernels[is_inside]))
    return IntervalSet(starts, stops)


def _computation(timeline: Timeline, rules: Rules, unit: Unit) -> IntervalSet:
    """With no GPU it is the operators that are known to compute, since the others may be waiting."""
    trace = timeline.trace
    if unit is Unit.OPERATORS:
        is_computing = ~in_categories(trace, trace.operators, rules, COMMUNICATION, OTHER)
        return IntervalSet.of(trace.operators.compress(is_computing & own_rows(timeline, trace.operators)))
    is_computing = ~in_categories(trace, trace.kernels, rules, COMMUNICATION, COPIES)
    kernels = _own_times(timeline, trace.kernels, is_computing)
    return kernels.union(_own_times(timeline, trace.copies, trace.opaque_replays()))


def _own_times(timeline: Timeline, work: Events, is_chosen: Mask) -> IntervalSet:
    is_counted = is_chosen & own_rows(timeline, work) & (work["start_ns"] != NONE)
    starts = work["start_ns"][is_counted]
    return IntervalSet(starts, starts + work["duration_ns"][is_counted])
