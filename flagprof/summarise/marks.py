"""Find the ranges of a trace that are its steps."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np

from flagprof.errors import FlagprofError
from flagprof.model.events import Events, Trace
from flagprof.model.timeline import Mark

_USUAL_NAMES = [
    re.compile(pattern, re.I)
    for pattern in (
        r"^ProfilerStep#(\d+)$",
        r"^:?(?:train(?:ing)?|global)?[ _]?step[ _#:=-]*(\d+)$",
        r"^:?(?:train(?:ing)?)?[ _]?iter(?:ation)?[ _#:=-]*(\d+)$",
    )
]


def compile_pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise FlagprofError(f"--step-pattern {text} is no regular expression ({error}). Try 'step (\\d+)'.") from None


def find_marks(trace: Trace, pattern: str | None = None) -> list[Mark]:
    """The step ranges in time order. A pattern's first group is the number; without one, matches count from 0."""
    ranges = trace.ranges[trace.ranges["duration_ns"] > 0]
    ranges = ranges[np.argsort(ranges["start_ns"], kind="stable")]
    candidates = [compile_pattern(pattern)] if pattern else _USUAL_NAMES
    for candidate in candidates:
        if marks := _marks_named(trace, ranges, candidate):
            return marks
    return []


def _marks_named(trace: Trace, ranges: Events, pattern: re.Pattern[str]) -> list[Mark]:
    matches = {}
    for index in trace.name_indexes(ranges):
        if match := pattern.search(trace.strings[index].strip()):
            matches[index] = match

    marks: list[Mark] = []
    positions: defaultdict[int, list[int]] = defaultdict(list)  # Of each process's marks, in `marks`.
    for row in ranges[np.isin(ranges["name"], list(matches))]:
        match = matches[int(row["name"])]
        number = _step_number(match)
        process = int(row["process"])
        start_ns = int(row["start_ns"])
        end_ns = start_ns + int(row["duration_ns"])
        own = positions[process]
        if own:
            previous = marks[own[-1]]
            if start_ns < previous.end_ns and number in (None, previous.step):  # One step, marked on two threads.
                marks[own[-1]] = replace(previous, end_ns=max(end_ns, previous.end_ns))
                continue
        step = len(own) if number is None else number
        own.append(len(marks))
        marks.append(Mark(step, start_ns, end_ns, process, kind=re.sub(r"\d+", "N", match.string)))
    return marks


def _step_number(match: re.Match[str]) -> int | None:
    digits = match[1] if match.re.groups else None
    if digits is None or not re.fullmatch("[0-9]{1,18}", digits):
        return None
    return int(digits)
