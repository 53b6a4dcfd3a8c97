"""Divide one rank's step into consecutive pieces of one label each. Their sums are the step's breakdown."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from flagprof.analysis.lanes.scene import Label, Part, Span, State
from flagprof.model.breakdown import Breakdown, of_busiest_thread
from flagprof.model.categories import COMMUNICATION, COPIES, OTHER, Rules
from flagprof.model.events import NONE, Events, Integers, ends
from flagprof.model.idle import idle_times
from flagprof.model.intervals import IntervalSet, parents
from flagprof.model.kernel_kinds import KernelKinds
from flagprof.model.step import Gap
from flagprof.model.summary import Unit
from flagprof.model.timeline import Timeline

_IDLE = Part(State.IDLE)
_COMMUNICATION = Part(State.COMMUNICATION)

_Layer = tuple[Part, IntervalSet]


@dataclass
class Pieces:
    cuts: Integers
    """Where each begins, and where the last ends."""
    codes: Integers
    """For each, an index into `labels`."""
    labels: list[Label]

    def code_of(self, label: Label) -> int:
        self.labels.append(label)
        return len(self.labels) - 1

    def inside(self, span: Span) -> slice:
        """The pieces of a span whose ends are cuts, or lie beyond all."""
        first, stop = np.searchsorted(self.cuts[:-1], span)
        return slice(first, stop)


class Division:
    """One capture of one rank."""

    def __init__(self, timeline: Timeline, kinds: KernelKinds, unit: Unit, rules: Rules) -> None:
        breakdown = Breakdown(timeline, kinds, rules, unit)
        self.wall_ends = breakdown.ends
        if unit is Unit.KERNELS:
            self._layers = list(_layers_on_gpu(timeline, breakdown))
        else:
            self._layers = list(_layers_on_host(breakdown, kinds, rules))

    def pieces(self, wall: Span, stretches: list[tuple[Span, Label]], gaps: list[Gap]) -> Pieces:
        """`wall` is on the rank's clock, and the pieces count from its start, as the collectives' `stretches` do."""
        edges = [np.concatenate(intervals.holes(*wall)) - wall.start_ns for _, intervals in self._layers]
        edges.append(np.array([span for span, _ in stretches], np.int64).ravel())
        wall_ns = wall.end_ns - wall.start_ns
        cuts = np.unique(np.clip(np.concatenate([[0, wall_ns], *edges]), 0, wall_ns))
        pieces = Pieces(cuts, np.zeros(len(cuts) - 1, np.int64), [Label(_IDLE)])
        for part, intervals in self._layers:
            pieces.codes[intervals.holds(cuts[:-1] + wall.start_ns)] = pieces.code_of(Label(part))
        _name_communication(pieces, stretches)
        _name_gaps(pieces, gaps)
        return _joined(pieces)


def _layers_on_gpu(timeline: Timeline, breakdown: Breakdown) -> Iterator[_Layer]:
    """Each hides those before it."""
    assert breakdown.gpu_busy
    for cause, intervals in (idle_times(timeline, breakdown) or {}).items():
        yield Part(State.IDLE, cause), intervals
    yield Part(State.WORK, COPIES), breakdown.gpu_busy
    yield _COMMUNICATION, breakdown.communicating
    for category, intervals in breakdown.computing.items():
        yield Part(State.WORK, category), intervals


def _layers_on_host(breakdown: Breakdown, kinds: KernelKinds, rules: Rules) -> Iterator[_Layer]:
    """An operator of no known category may be the one in which the thread waits for a collective."""
    operators = of_busiest_thread(breakdown.trace.operators)
    cuts = np.unique(np.concatenate([operators["start_ns"], ends(operators)]))
    names = np.append(operators["name"], NONE)[_innermost(operators, cuts[:-1])]
    names_of: dict[str, list[int]] = {OTHER: []}
    for name in np.unique(names[names != NONE]).tolist():
        names_of.setdefault(kinds.category(name, rules), []).append(name)
    for category, own_names in names_of.items():
        own = np.isin(names, own_names)
        part = _COMMUNICATION if category == COMMUNICATION else Part(State.WORK, category)
        yield part, IntervalSet(cuts[:-1][own], cuts[1:][own])
        if category == OTHER:
            yield _COMMUNICATION, breakdown.communicating


def _innermost(operators: Events, times: Integers) -> Integers:
    """For each time, the row of the innermost of one thread's operators that holds it, or NONE."""
    order = np.lexsort((-operators["duration_ns"], operators["start_ns"]))
    rows: Integers = order[np.searchsorted(operators["start_ns"][order], times, side="right") - 1]
    parent = parents(operators)
    ends_ns = ends(operators)
    while (is_over := (rows != NONE) & (ends_ns[rows] <= times)).any():
        rows[is_over] = parent[rows[is_over]]
    return rows


def _name_communication(pieces: Pieces, stretches: list[tuple[Span, Label]]) -> None:
    is_communication = np.array([label.part == _COMMUNICATION for label in pieces.labels])[pieces.codes]
    bounds = np.searchsorted(pieces.cuts[:-1], [span for span, _ in stretches]).tolist()
    for (_, label), bound in zip(stretches, bounds, strict=True):
        inside = slice(*bound)
        pieces.codes[inside][is_communication[inside]] = pieces.code_of(label)


def _name_gaps(pieces: Pieces, gaps: list[Gap]) -> None:
    """The longest piece of each gap says what the host was doing."""
    lengths_ns = np.diff(pieces.cuts)
    for gap in gaps:
        inside = pieces.inside(Span(gap.offset_ns, gap.offset_ns + gap.duration_ns))
        if gap.host and len(lengths_ns[inside]):
            longest = inside.start + int(lengths_ns[inside].argmax())
            part = pieces.labels[pieces.codes[longest]].part
            pieces.codes[longest] = pieces.code_of(Label(part, f"the host is in {gap.host}"))


def _joined(pieces: Pieces) -> Pieces:
    """Neighbours with one code become one piece."""
    firsts = np.flatnonzero(np.diff(pieces.codes, prepend=NONE))
    return Pieces(np.append(pieces.cuts[firsts], pieces.cuts[-1]), pieces.codes[firsts], pieces.labels)
