"""Charge each kernel to the module and to the range that it was launched in, or that its forward operator ran in."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from flagprof.config.selection import PHASE_PREFIX
from flagprof.model.categories import COMMUNICATION, Rules, categorise
from flagprof.model.charges import NO_MODULE, NO_RANGE, Charge, Charges
from flagprof.model.events import (
    NONE,
    PLACED_BY_RANGE,
    PLACED_BY_TIME,
    Backwards,
    Events,
    Integers,
    Mask,
    Trace,
    distinct,
    events,
    joined,
)
from flagprof.model.intervals import IntervalSet, parents, self_times
from flagprof.model.summary import Rank, Unit
from flagprof.model.timeline import Timeline
from flagprof.summarise import owners
from flagprof.summarise.owners import Owners

_STAND_IN = re.compile(f"{re.escape(PLACED_BY_RANGE)}|{re.escape(PLACED_BY_TIME)}")
_AUTOGRAD = re.compile("^autograd::engine::evaluate_function|^torch::autograd::")
_TORCH_OPERATOR = re.compile("^aten::")
_BACKWARD_PHASE = re.compile(f"^{PHASE_PREFIX}backward$")
_DEEPEST_BACKWARD = 8
"""A forward operator may itself run in a backward function, under recomputation. This many such steps are followed."""


@dataclass
class _Work:
    """A rank's kernels, or its operators. Each array has an entry for each."""

    instants: Events
    """Where on the host each began. The start is NONE where that is not known."""
    steps: Integers
    time_ns: Integers
    is_collective: Mask
    is_backward: Mask | None
    """None where the trace does not show the backward pass."""


def add_charges(rank: Rank, timeline: Timeline, categories: Rules) -> None:
    """The charges to modules, and those to ranges, stay None where the trace has none."""
    modules = owners.modules(timeline)
    ranges = owners.user_ranges(timeline)
    if not modules.names and not ranges.names:
        return
    work = _work_of(timeline, rank.unit, categories)
    if modules.names:
        *by_step, rank.unassigned_modules = _charges(timeline, work, modules, NO_MODULE)
        for step, charges in zip(rank.steps, by_step, strict=True):
            step.modules = charges
    if ranges.names:
        *by_step, rank.unassigned_ranges = _charges(timeline, work, ranges, NO_RANGE)
        for step, charges in zip(rank.steps, by_step, strict=True):
            step.ranges = charges


def _work_of(timeline: Timeline, unit: Unit, categories: Rules) -> _Work:
    trace = timeline.trace
    if unit is Unit.KERNELS:
        table, steps, time_ns = trace.kernels, timeline.kernel_step, trace.kernels["duration_ns"]
        instants = _launches(timeline)
    else:
        table, steps, time_ns = trace.operators, timeline.operator_step, self_times(trace.operators)
        instants = _instants(table["process"], table["lane"], table["start_ns"])
    # A user's name for a collective changes where its time is shown, and not what it is.
    rules = tuple((name, pattern) for name, pattern in categories if name == COMMUNICATION)
    collectives = [
        name for name in trace.name_indexes(table) if categorise(trace.strings[name], rules) == COMMUNICATION
    ]
    return _Work(instants, steps, time_ns, np.isin(table["name"], collectives), _in_backward_pass(trace, instants))


def _launches(timeline: Timeline) -> Events:
    trace = timeline.trace
    is_known = timeline.kernel_call != NONE
    if trace.info.is_mixed:  # The ids of several processes collide, so a kernel's call may be another's.
        is_known[:] = False
    is_known[is_known] = ~trace.named(trace.calls, _STAND_IN)[timeline.kernel_call[is_known]]
    lanes = np.zeros(len(is_known), np.int64)
    lanes[is_known] = trace.calls["lane"][timeline.kernel_call[is_known]]
    return _instants(trace.kernels["process"], lanes, np.where(is_known, timeline.kernel_launch_ns, NONE))


def _instants(processes: Integers, lanes: Integers, times_ns: Integers) -> Events:
    """Each lasts a nanosecond, so that it is not in a range that ends as it begins."""
    return events(len(times_ns), start_ns=times_ns, duration_ns=1, process=processes, lane=lanes)


def _spans(backwards: Backwards) -> Events:
    columns = {name: backwards[name] for name in ("start_ns", "duration_ns", "process", "lane")}
    return events(len(backwards), **columns)


def _in_backward_pass(trace: Trace, instants: Events) -> Mask | None:
    functions = joined([_spans(trace.backwards), trace.operators[trace.named(trace.operators, _AUTOGRAD)]])
    phases = trace.ranges[trace.named(trace.ranges, _BACKWARD_PHASE)]
    if not len(functions) and not len(phases) and not trace.named(trace.operators, _TORCH_OPERATOR).any():
        return None
    result: Mask = _innermost(instants, functions) != NONE
    for process in distinct(phases["process"]).tolist():  # Autograd's threads launch while the trainer's one waits.
        in_phase = IntervalSet.of(phases[phases["process"] == process]).holds(instants["start_ns"])
        result |= in_phase & (instants["process"] == process)
    return result


def _innermost(instants: Events, holders: Events) -> Integers:
    """For each instant, the row of the last of the holders to begin that is open on its thread, or NONE."""
    count = len(holders)
    parent = parents(joined([holders, instants]))
    while (parent >= count).any():  # Instants with one time hold each other.
        parent = np.where(parent >= count, parent[parent], parent)
    return np.where(instants["start_ns"] == NONE, NONE, parent[count:])


def _owning_ranges(instants: Events, ranges: Events, backwards: Backwards) -> Integers:
    """For each instant, the row in `ranges` that it is charged to, or NONE.

    That is the innermost one around it. But where a backward function lies further in, it is its forward operator's.
    """
    backwards = backwards[backwards["forward_ns"] != NONE]
    holders = joined([ranges, _spans(backwards)])
    result = _innermost(instants, ranges)
    rows = np.arange(len(instants))
    for _ in range(_DEEPEST_BACKWARD):
        function = _innermost(instants, holders) - len(ranges)
        rows = rows[function >= 0]
        if not len(rows):
            break
        followed = backwards[function[function >= 0]]
        instants = _instants(followed["process"], followed["forward_lane"], followed["forward_ns"])
        around_forward = _innermost(instants, ranges)
        result[rows] = np.where(around_forward == NONE, result[rows], around_forward)
    return result


def _charges(timeline: Timeline, work: _Work, found: Owners, no_owner: str) -> list[Charges]:
    """One for each step, and last the one for what belongs to no step."""
    names = [*found.names, no_owner]
    rows = _owning_ranges(work.instants, found.ranges, timeline.trace.backwards)
    owner = np.append(found.name_of_range, len(names) - 1)[rows]  # NONE picks the last entry.
    keys, key_of_event, calls = np.unique(work.steps * len(names) + owner, return_inverse=True, return_counts=True)

    def totals_ns(counts: Mask | bool) -> list[int]:
        totals = np.zeros(len(keys), np.int64)
        np.add.at(totals, key_of_event, np.where(counts, work.time_ns, 0))
        return [int(total) for total in totals]

    time_ns = totals_ns(True)
    collective_ns = totals_ns(work.is_collective)
    backward_ns = [None] * len(keys) if work.is_backward is None else totals_ns(work.is_backward)
    by_step: list[Charges] = [{} for _ in range(len(timeline.marks) + 1)]
    for index, key in enumerate(keys.tolist()):
        step, name = divmod(key, len(names))
        charge = Charge(int(calls[index]), time_ns[index], backward_ns[index], collective_ns[index])
        by_step[step][names[name]] = by_step[step].get(names[name], Charge()).plus(charge)
    return by_step
