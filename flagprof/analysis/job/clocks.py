"""Bring the ranks' clocks together.

A collective ends for all its ranks at about the same instant, so the ends of matching ones show how far two clocks are
apart. Its start does not, and nor does a step's: aligning by those hides a late rank.
"""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from flagprof.model.categories import COMMUNICATION, categorise
from flagprof.model.events import NONE, Clock, Integers, ends
from flagprof.model.summary import Rank
from flagprof.model.timeline import Timeline

_NOT_TOGETHER = re.compile(r"send|recv|broadcast", re.I)
_ON_HOST = re.compile(r"^gloo:")
_HOW = {
    "same_clock": "not shifted, being on the same clock",
    "collectives": "shifted so that matching collectives end together",
    "step_start": "shifted so that the first common step starts together, which hides a late start",
    "none": "not aligned, for want of a common collective or step",
}


@dataclass
class Landmarks:
    """The instants of one rank that others share. Steps are keyed by attempt and number."""

    step_starts: dict[tuple[int, int], int] = field(default_factory=dict)
    collective_ends: dict[tuple[int, int, str], Integers] = field(default_factory=dict)
    clock: Clock = Clock.EPOCH

    def add(self, timeline: Timeline, attempt: int) -> None:
        trace = timeline.trace
        self.clock = trace.info.clock
        for mark in timeline.marks:
            self.step_starts.setdefault((attempt, mark.step), mark.start_ns)
        indexes = timeline.row_steps()
        for kind in ("kernels", "ranges"):
            table, steps = getattr(trace, kind), indexes[kind]
            for index in trace.name_indexes(table):
                name = trace.strings[index]
                collective = categorise(name) == COMMUNICATION if kind == "kernels" else _ON_HOST.search(name)
                if not collective or _NOT_TOGETHER.search(name):
                    continue
                rows = np.flatnonzero((table["name"] == index) & (table["start_ns"] != NONE))
                for step in set(steps[rows].tolist()) - ({NONE} if timeline.marks else set()):
                    number = timeline.marks[step].step if step != NONE else NONE
                    self.collective_ends[attempt, number, name] = np.sort(ends(table[rows[steps[rows] == step]]))


@dataclass(frozen=True)
class Shift:
    method: str
    """`reference`, or a key of `_HOW`."""
    shift_ns: int = 0
    collectives: int = 0
    """How many were matched."""
    spread_ns: int | None = None
    """The median distance that remains between their ends."""


class Aligner:
    """Takes the ranks one by one. The first is the reference, and ranks on one clock move together."""

    def __init__(self) -> None:
        self.shifts: list[tuple[Rank, Shift]] = []
        self._reference: Landmarks | None = None
        self._clocks: dict[tuple[str, str], Shift] = {}

    def add(self, rank: Rank, landmarks: Landmarks, file: str) -> Shift:
        """Where the host is not known, only the ranks of one file share a clock."""
        clock = rank.host or file, landmarks.clock
        if self._reference is None:
            self._reference, self._clocks[clock], shift = landmarks, Shift("same_clock"), Shift("reference")
        elif clock in self._clocks:
            shift = self._clocks[clock]
        else:
            shift = self._clocks[clock] = _measure(self._reference, landmarks)
        self.shifts.append((rank, shift))
        return shift

    @property
    def summary(self) -> str:
        if len(self.shifts) < 2:
            return "Clocks: one rank, so nothing was shifted."
        (reference, _), *others = self.shifts
        counts = Counter(shift.method for _, shift in others)
        if set(counts) == {"same_clock"}:
            return "Clocks: all ranks share one host's clock, so nothing was shifted."
        text = "; ".join(f"{count} rank(s) {_HOW[method]}" for method, count in counts.items())
        text = f"Clocks, against {reference.label}: {text}."
        if largest := max(abs(shift.shift_ns) for _, shift in others):
            text += f" The largest shift is {largest / 1e6:,.3f} ms."
        if spreads := [shift.spread_ns for _, shift in others if shift.spread_ns is not None]:
            text += f" Matched ends still differ by a median of up to {max(spreads) / 1e6:,.3f} ms."
        return text

    def report(self) -> dict[str, object]:
        ranks = [{"rank": r.rank, "attempt": r.attempt, "host": r.host} | vars(shift) for r, shift in self.shifts]
        return {"summary": self.summary, "ranks": ranks}


def _measure(reference: Landmarks, other: Landmarks) -> Shift:
    apart = [
        theirs - ours
        for key, ours in other.collective_ends.items()
        if (theirs := reference.collective_ends.get(key)) is not None and len(theirs) == len(ours)
    ]
    if apart:
        distances = np.concatenate(apart)
        shift = _middle(distances)
        return Shift("collectives", shift, len(distances), _middle(np.abs(distances - shift)))
    if common := reference.step_starts.keys() & other.step_starts.keys():
        return Shift("step_start", reference.step_starts[min(common)] - other.step_starts[min(common)])
    return Shift("none")


def _middle(values: Integers) -> int:
    """A median that stays an exact integer."""
    return int(np.sort(values)[len(values) // 2])
