"""A recorded call of a collective, and the work that it caused."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from flagprof.model.categories import Rules, categorise
from flagprof.model.collectives import Message
from flagprof.model.events import Events, Mask, Trace
from flagprof.model.timeline import Timeline


@dataclass
class Work:
    """The messages that one kernel, or one piece of work on the host, moved."""

    messages: list[Message]
    called_ns: int
    span: tuple[int, int] | None = None
    """Its start and its end. None where only the call was recorded."""
    awaits_label: bool = False
    """It is one kernel that was launched by itself at a known time, and that no call has claimed."""


@dataclass
class Call:
    """A label's range."""

    message: Message
    start_ns: int
    end_ns: int
    lane: int


def in_categories(trace: Trace, table: Events, rules: Rules, *categories: str) -> Mask:
    """Which rows are in one of the categories, by their names."""
    by_name = np.zeros(len(trace.strings), bool)
    for index in trace.name_indexes(table):
        by_name[index] = categorise(trace.strings[index], rules) in categories
    result: Mask = by_name[table["name"]]
    return result


def own_rows(timeline: Timeline, table: Events) -> Mask:
    """Which rows are of the process that marks the steps."""
    if not timeline.marks:
        return np.ones(len(table), bool)
    result: Mask = table["process"] == timeline.marks[0].process
    return result
