"""Bring the ranks' clocks together.

A collective ends for all its ranks at about the same instant, so the ends of matching ones show how far two clocks are
apart. Its start does not, and nor does a step's: aligning by those hides a late rank.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

import numpy as np

from flagprof.enums import StrEnum
from flagprof.model.categories import COMMUNICATION, categorise
from flagprof.model.events import NONE, Clock, Events, Integers, ends
from flagprof.model.summary import Rank
from flagprof.model.timeline import Timeline

_ENDS_APART = re.compile(r"send|recv|broadcast", re.IGNORECASE)
"""The operations that one rank can leave before another has come."""
_HOST_COLLECTIVE_PREFIX = "gloo:"


class Alignment(StrEnum):
    """How a rank's clock was brought to the reference's."""

    REFERENCE = "reference"
    SAME_CLOCK = "same_clock"
    COLLECTIVES = "collectives"
    STEP_START = "step_start"
    NONE = "none"


_DESCRIPTIONS = {
    Alignment.SAME_CLOCK: "not shifted, being on the same clock",
    Alignment.COLLECTIVES: "shifted so that matching collectives end together",
    Alignment.STEP_START: "shifted so that the first common step starts together, which hides a late start",
    Alignment.NONE: "not aligned, for want of a common collective or step",
}


class StepKey(NamedTuple):
    attempt: int
    step: int


class CollectiveKey(NamedTuple):
    attempt: int
    step: int
    """NONE in a trace that marks no steps."""
    name: str


class _ClockKey(NamedTuple):
    machine: str
    """The host. Where that is not known it is the file, as only the ranks of one file are sure to share a clock."""
    clock: Clock


@dataclass
class Landmarks:
    """The instants of one rank that others share."""

    step_starts: dict[StepKey, int] = field(default_factory=dict)
    collective_ends: dict[CollectiveKey, Integers] = field(default_factory=dict)
    """The ends of one collective's calls in one step, in order."""
    clock: Clock = Clock.EPOCH

    def add(self, timeline: Timeline, attempt: int) -> None:
        """Take in one capture."""
        trace = timeline.trace
        self.clock = trace.info.clock
        for mark in timeline.marks:
            self.step_starts.setdefault(StepKey(attempt, mark.step), mark.start_ns)
        range_marks = timeline.step_at(trace.ranges["start_ns"], trace.ranges["process"])
        self._add_collectives(timeline, attempt, trace.kernels, timeline.kernel_step, _is_collective_kernel)
        self._add_collectives(timeline, attempt, trace.ranges, range_marks, _is_collective_range)

    def _add_collectives(
        self, timeline: Timeline, attempt: int, table: Events, marks: Integers, is_collective: Callable[[str], bool]
    ) -> None:
        """`marks` gives each row's index into the timeline's marks."""
        for name_index in timeline.trace.name_indexes(table):
            name = timeline.trace.strings[name_index]
            if not is_collective(name) or _ENDS_APART.search(name):
                continue
            rows = np.flatnonzero((table["name"] == name_index) & (table["start_ns"] != NONE))
            call_ends = ends(table[rows])
            call_marks = marks[rows]
            for mark in np.unique(call_marks).tolist():
                if mark != NONE:
                    step = timeline.marks[mark].step
                elif timeline.marks:
                    continue  # The ranks' recordings need not cover the same calls outside their steps.
                else:
                    step = NONE
                self.collective_ends[CollectiveKey(attempt, step, name)] = np.sort(call_ends[call_marks == mark])


def _is_collective_kernel(name: str) -> bool:
    return categorise(name) == COMMUNICATION


def _is_collective_range(name: str) -> bool:
    return name.startswith(_HOST_COLLECTIVE_PREFIX)


@dataclass(frozen=True)
class Shift:
    """What is added to a rank's times, and how it was found."""

    method: Alignment
    shift_ns: int = 0
    collectives: int = 0
    """How many collectives were matched."""
    spread_ns: int | None = None
    """The median distance that remains between their ends."""


class AlignedRank(NamedTuple):
    rank: Rank
    shift: Shift


class Aligner:
    """Takes the ranks one by one. The first is the reference, and ranks on one clock move together."""

    def __init__(self) -> None:
        self.shifts: list[AlignedRank] = []
        self._reference: Landmarks | None = None
        self._shift_of_clock: dict[_ClockKey, Shift] = {}

    def add(self, rank: Rank, landmarks: Landmarks, file: str) -> Shift:
        clock = _ClockKey(rank.host or file, landmarks.clock)
        if self._reference is None:
            self._reference = landmarks
            self._shift_of_clock[clock] = Shift(Alignment.SAME_CLOCK)
            shift = Shift(Alignment.REFERENCE)
        else:
            if clock not in self._shift_of_clock:
                self._shift_of_clock[clock] = _measure(self._reference, landmarks)
            shift = self._shift_of_clock[clock]
        self.shifts.append(AlignedRank(rank, shift))
        return shift

    @property
    def summary(self) -> str:
        """What was done to the clocks, for a person to read."""
        if len(self.shifts) < 2:
            return "Clocks: one rank, so nothing was shifted."
        reference, *others = self.shifts
        shifts = [other.shift for other in others]
        counts = Counter(shift.method for shift in shifts)
        if set(counts) == {Alignment.SAME_CLOCK}:
            return "Clocks: all ranks share one host's clock, so nothing was shifted."
        methods = "; ".join(f"{count} rank(s) {_DESCRIPTIONS[method]}" for method, count in counts.items())
        text = f"Clocks, against {reference.rank.label}: {methods}."
        largest_ns = max(abs(shift.shift_ns) for shift in shifts)
        if largest_ns:
            text += f" The largest shift is {largest_ns / 1e6:,.3f} ms."
        spreads_ns = [shift.spread_ns for shift in shifts if shift.spread_ns is not None]
        if spreads_ns:
            text += f" Matched ends still differ by a median of up to {max(spreads_ns) / 1e6:,.3f} ms."
        return text

    def report(self) -> dict[str, object]:
        """What was done to the clocks, as an export and its JSON record it."""
        ranks = [
            {"rank": rank.rank, "attempt": rank.attempt, "host": rank.host, **asdict(shift)}
            for rank, shift in self.shifts
        ]
        return {"summary": self.summary, "ranks": ranks}


def _measure(reference: Landmarks, other: Landmarks) -> Shift:
    distances = _distances_between_ends(reference, other)
    if distances:
        all_ns = np.concatenate(distances)
        shift_ns = _exact_median(all_ns)
        spread_ns = _exact_median(np.abs(all_ns - shift_ns))
        return Shift(Alignment.COLLECTIVES, shift_ns, collectives=len(all_ns), spread_ns=spread_ns)
    common_steps = reference.step_starts.keys() & other.step_starts.keys()
    if common_steps:
        first = min(common_steps)
        return Shift(Alignment.STEP_START, reference.step_starts[first] - other.step_starts[first])
    return Shift(Alignment.NONE)


def _distances_between_ends(reference: Landmarks, other: Landmarks) -> list[Integers]:
    """Calls match only where both ranks made as many of that collective in that step."""
    distances = []
    for key, other_ends in other.collective_ends.items():
        reference_ends = reference.collective_ends.get(key)
        if reference_ends is not None and len(reference_ends) == len(other_ends):
            distances.append(reference_ends - other_ends)
    return distances


def _exact_median(values: Integers) -> int:
    """NumPy's median goes through a float, which cannot hold an epoch's nanoseconds."""
    return int(np.sort(values)[len(values) // 2])
