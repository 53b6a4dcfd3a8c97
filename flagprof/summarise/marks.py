"""Find the ranges of a trace that are its steps."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from flagprof.errors import FlagprofError
from flagprof.model.events import Trace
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
    names = trace.name_indexes(ranges)
    for candidate in [compile_pattern(pattern)] if pattern else _USUAL_NAMES:
        matches = {index: match for index in names if (match := candidate.search(trace.strings[index].strip()))}
        marks: list[Mark] = []
        latest: dict[int, int] = {}
        counts: dict[int, int] = {}
        for row in ranges[np.isin(ranges["name"], list(matches))]:
            start, process = int(row["start_ns"]), int(row["process"])
            end = start + int(row["duration_ns"])
            digits = matches[int(row["name"])][1] if candidate.groups else None
            numbered = digits is not None and re.fullmatch("[0-9]{1,18}", digits)
            step = int(digits or 0) if numbered else counts.get(process, 0)
            before = marks[latest[process]] if process in latest else None
            if before and start < before.end_ns and (before.step == step or not numbered):  # Marked on two threads.
                marks[latest[process]] = replace(before, end_ns=max(end, before.end_ns))
            else:
                latest[process], counts[process] = len(marks), counts.get(process, 0) + 1
                marks.append(Mark(step, start, end, process, re.sub(r"\d+", "N", matches[int(row["name"])].string)))
        if marks:
            return marks
    return []
