"""The host as one chain of instants, since a trainer's threads take turns."""

from __future__ import annotations

import re

import numpy as np

from flagprof.analysis.explain.graph import Role
from flagprof.analysis.explain.window import Wait, Window
from flagprof.config.selection import PHASE_PREFIX
from flagprof.model.activity import Activity
from flagprof.model.categories import COMMUNICATION, OTHER, Rules, categorise
from flagprof.model.events import NONE, Events, Integers, Mask, ends, events
from flagprof.model.host_time import CAUSES, PAUSE_NS, HostCause
from flagprof.model.intervals import IntervalSet

_ROLE_OF_CAUSE = np.array([Role[cause.name] for cause in CAUSES])
_PASS = re.compile(f"^{PHASE_PREFIX}(?:forward|backward|optimizer)$")


class HostChain:
    def __init__(self, window: Window, waits: list[Wait], sites: Events, needed_ns: Integers, rules: Rules) -> None:
        """`sites` has one event around each wait. `needed_ns` are the times at which the host hands work over."""
        self._window = window
        self._rules = rules
        self._wait_starts = np.array([wait.start_ns for wait in waits], np.int64)
        self._wait_ends = np.array([wait.end_ns for wait in waits], np.int64)
        self._wait_calls = np.array([wait.call for wait in waits], np.int64)
        self._sites = sites
        self._computing = events() if window.has_gpu else self._computing_operators()
        self._passes = (
            events() if window.has_gpu else window.trace.ranges[window.trace.named(window.trace.ranges, _PASS)]
        )

        tables = (self._computing, self._passes, sites)
        spans = [times for table in tables for times in (table["start_ns"], ends(table))]
        cuts = np.concatenate([window.host.cuts, window.starts, window.ends, *spans])
        cuts = cuts[(cuts >= window.start_ns) & (cuts <= window.end_ns) & ~self._is_waiting(cuts)]
        self.times_ns = np.unique(np.concatenate([cuts, needed_ns, self._wait_starts, self._wait_ends]))
        self.instants = window.builder.instants(self.times_ns)
        self._hangs = self._is_waiting(self.times_ns)

    def at(self, times_ns: Integers) -> Integers:
        """The instants of times that were named as needed, or at which a wait begins or ends."""
        result: Integers = self.instants[np.searchsorted(self.times_ns, times_ns)]
        return result

    @property
    def hanging(self) -> tuple[Integers, Integers]:
        """The instants that lie inside a wait, and so are no part of the chain, with their times."""
        return self.instants[self._hangs], self.times_ns[self._hangs]

    def connect(self) -> None:
        """Add all edges of the chain but those of the waits."""
        times = self.times_ns[~self._hangs]
        instants = self.instants[~self._hangs]
        works = ~np.isin(times[:-1], self._wait_starts)
        starts = times[:-1][works]
        stops = times[1:][works]
        labels = self._labels(starts, stops)
        self._window.connect(instants[:-1][works], instants[1:][works], starts, duration_ns=stops - starts, **labels)

    def _is_waiting(self, times_ns: Integers) -> Mask:
        """Which times lie inside a wait, and not at its ends."""
        waiting = IntervalSet(self._wait_starts, self._wait_ends)
        return waiting.holds(times_ns) & ~np.isin(times_ns, self._wait_starts)

    def _labels(self, starts: Integers, stops: Integers) -> dict[str, Integers]:
        window = self._window
        causes = window.host.causes_at(starts)
        labels = {"role": _ROLE_OF_CAUSE[causes], "name": np.full(len(starts), NONE)}
        self._label_readings(labels, starts, stops)
        labels["is_between_steps"] = (~IntervalSet(window.starts, window.ends).holds(starts)).astype(np.int64)
        if not window.has_gpu:
            self._label_work_on_cpu(labels, starts, stops, causes == CAUSES.index(HostCause.UNKNOWN))
        is_named = np.isin(labels["role"], [Role.HOST, Role.BETWEEN_STEPS]) & (stops - starts >= PAUSE_NS // 2)
        if is_named.any():
            activity = Activity(window.trace, window.timeline)
            for index in np.flatnonzero(is_named).tolist():
                since_ns = int(window.starts[np.searchsorted(window.starts, starts[index], side="right") - 1])
                if name := activity.during(int(starts[index]), int(stops[index]), since_ns):
                    labels["name"][index] = window.builder.texts[name]
        return labels

    def _label_readings(self, labels: dict[str, Integers], starts: Integers, stops: Integers) -> None:
        """Give a blocking call the host's time that would go with it.

        That is the time inside its site, and the time since the blocking call before, if no kernel lies between.
        """
        if not len(self._sites):
            return
        window = self._window
        following = np.minimum(np.searchsorted(self._wait_starts, stops), len(self._sites) - 1)
        earlier = np.maximum(np.searchsorted(self._wait_ends, starts, side="right") - 1, 0)
        until_ns = self._wait_starts[following] - stops
        leads_to_it = (until_ns >= 0) & (self._wait_starts[following] < window.next_launch_ns(stops))
        leads_to_it &= window.host.pieces(HostCause.SYNC).between(starts, stops + until_ns) == stops + until_ns - starts
        is_before = (starts >= self._sites["start_ns"][following]) & (until_ns >= 0)
        is_after = (stops <= ends(self._sites)[earlier]) & (starts >= self._wait_ends[earlier])
        wait = np.where(is_after, earlier, following)
        is_reading = (leads_to_it | is_before | is_after) & np.isin(labels["role"], [Role.SYNC, Role.LAUNCH])
        labels["call"] = np.where(is_reading, self._wait_calls[wait], NONE)
        labels["closes_step"] = window.closes_step(self._wait_starts[wait]).astype(np.int64)

    def _label_work_on_cpu(self, labels: dict[str, Integers], starts: Integers, stops: Integers, free: Mask) -> None:
        """With no GPU the host is the worker. What it does inside a pass is work, even outside any operator."""
        builder = self._window.builder
        strings = self._window.trace.strings
        in_operator = free & IntervalSet.of(self._computing).holds(starts)
        in_pass = free & IntervalSet.of(self._passes).holds(starts)
        labels["role"][free] = np.where(stops - starts >= PAUSE_NS, Role.HOST, Role.LAUNCH)[free]
        labels["role"][in_operator | in_pass] = Role.COMPUTE
        labels["category"] = np.where(in_pass, builder.texts[OTHER], NONE)
        position = np.searchsorted(self._computing["start_ns"], starts[in_operator], side="right") - 1
        names = self._computing["name"][position]
        labels["name"][in_operator] = builder.indexes(strings, names)
        labels["category"][in_operator] = [builder.texts[categorise(strings[name], self._rules)] for name in names]

    def _computing_operators(self) -> Events:
        """The outermost ones that are known to compute, in order. Any other may be waiting."""
        trace = self._window.trace
        operators = trace.operators[self._window.holds(trace.operators)]
        names = trace.name_indexes(operators)
        known = [name for name in names if categorise(trace.strings[name], self._rules) not in (OTHER, COMMUNICATION)]
        operators = operators[np.isin(operators["name"], known)]
        operators = operators[np.lexsort((-operators["duration_ns"], operators["start_ns"]))]
        reached_ns = np.append(NONE, np.maximum.accumulate(ends(operators))[:-1])[: len(operators)]
        result: Events = operators[operators["start_ns"] >= reached_ns]
        return result
