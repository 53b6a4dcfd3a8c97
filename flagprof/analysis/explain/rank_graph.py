"""Put one rank's window into the graph: its work, its host, its waits and the bounds of its steps."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from flagprof.analysis.explain.device_work import DeviceWork
from flagprof.analysis.explain.graph import Role
from flagprof.analysis.explain.host_chain import HostChain
from flagprof.analysis.explain.labels import work_labels
from flagprof.analysis.explain.records import Basis
from flagprof.analysis.explain.sites import sites_of
from flagprof.analysis.explain.streams import connect_starts
from flagprof.analysis.explain.waits import find_waits
from flagprof.analysis.explain.window import Exchanged, Key, Wait, Window
from flagprof.model.categories import Rules
from flagprof.model.events import NONE, Integers
from flagprof.model.host_time import SYNCHRONISES

_LONGEST_WAKING_NS = 1_000_000
"""A synchronisation that returns later than this after its work waited for something else too."""


class Joint(NamedTuple):
    """The instants at which a call of a collective meets the other members."""

    start: int
    complete: int
    """When all that it needs have come."""


class RankGraph:
    """Its attributes are the instants that the rest of the job is connected to."""

    def __init__(self, window: Window, exchanged: list[Exchanged], rules: Rules, bases: Counter[Basis]) -> None:
        self._window = window
        builder = window.builder
        work = self._work = DeviceWork(window)
        on_device, on_host = _by_place(work, exchanged)
        waits = find_waits(window, work, on_host, bases)
        called_ns = np.clip(np.array([each.start_ns for each in on_host], np.int64), window.start_ns, window.end_ns)
        needed_ns = np.concatenate([work.handed_ns, called_ns, window.starts, window.ends])
        self._sites = sites_of(window, np.array([wait.call for wait in waits], np.int64))
        self._host = HostChain(window, waits, self._sites, needed_ns, rules)
        self._starts = builder.instants(work.starts)
        self._stops = builder.instants(work.ends)
        self._on_host = on_host
        self._host_stops_ns = np.array([each.transfer_end_ns for each in on_host], np.int64)
        self._host_stops = builder.instants(self._host_stops_ns)

        self.joints: dict[Key, Joint] = {}
        connect_starts(window, work, self._host.at(work.handed_ns), self._starts, self._stops, bases)
        self._add_work(on_device, waits, rules)
        self._add_collectives(on_host, self._host.at(called_ns), self._host_stops, called_ns)
        self._add_waits(waits)
        self._host.connect()
        self._hang_other_threads()

        self.first = int(self._host.at(window.starts[:1])[0])
        self.step_starts = self._once_all_is_done(window.starts, window.wall_starts)
        self.step_ends = self._once_all_is_done(window.ends, window.wall_ends)

    def _hang_other_threads(self) -> None:
        """What another thread does while the trainer waits follows whatever came just before it.

        gloo's thread copies its result to the GPU as its transfer ends, so that time is the transfer's.
        """
        window = self._window
        hung, hung_ns = self._host.hanging
        transfers = sorted(self._on_host, key=lambda each: each.transfer_start_ns)
        transfers_ns = np.array([each.transfer_start_ns for each in transfers], np.int64)
        completes = np.array([self.joints[each.key].complete for each in transfers], np.int64)
        earlier = np.concatenate([self._host.instants, self._stops, self._host_stops, completes])
        earlier_ns = np.concatenate([self._host.times_ns, self._work.ends, self._host_stops_ns, transfers_ns])
        order = np.argsort(earlier_ns, kind="stable")
        before = order[np.searchsorted(earlier_ns[order], hung_ns) - 1]

        roles = np.full(len(hung), Role.LAUNCH if window.host.sees_launches else Role.UNKNOWN)
        groups = np.full(len(hung), NONE)
        for each in transfers:
            during = slice(*np.searchsorted(hung_ns, [each.transfer_start_ns, each.transfer_end_ns], side="right"))
            roles[during] = each.role
            groups[during] = window.builder.texts[each.kind]
        window.connect(
            earlier[before], hung, hung_ns, duration_ns=hung_ns - earlier_ns[before], role=roles, group=groups
        )

    def _add_work(self, on_device: dict[int, Exchanged], waits: list[Wait], rules: Rules) -> None:
        work = self._work
        columns = work_labels(self._window, work, rules)
        columns["duration_ns"] = work.ends - work.starts
        columns["call"] = np.full(len(work), NONE)
        for wait in waits:
            if wait.copy != NONE:
                columns["call"][wait.copy] = wait.call
        rows = np.array(list(on_device), np.int64)
        others = np.setdiff1d(np.arange(len(work)), rows)
        of_others = {name: values[others] for name, values in columns.items()}
        self._window.connect(self._starts[others], self._stops[others], work.launch_ns[others], **of_others)
        self._add_collectives(
            list(on_device.values()), self._starts[rows], self._stops[rows], work.launch_ns[rows], columns["name"][rows]
        )

    def _add_collectives(
        self,
        exchanged: list[Exchanged],
        starts: Integers,
        stops: Integers,
        at_ns: Integers,
        names: Integers | int = NONE,
    ) -> None:
        window = self._window
        completes = window.builder.instants([each.transfer_start_ns for each in exchanged])
        window.connect(starts, completes, at_ns, role=Role.ORDER)
        window.connect(
            completes,
            stops,
            at_ns,
            duration_ns=[each.transfer_ns for each in exchanged],
            role=[each.role for each in exchanged],
            name=names,
            group=[window.builder.texts[each.kind] for each in exchanged],
        )
        for each, start, complete in zip(exchanged, starts.tolist(), completes.tolist(), strict=True):
            self.joints[each.key] = Joint(start, complete)

    def _add_waits(self, waits: list[Wait]) -> None:
        """A wait is over once it has begun and its work is done. It then takes a time of its own to return."""
        window = self._window
        starts_ns, ends_ns, calls = (
            np.array([(wait.start_ns, wait.end_ns, wait.call) for wait in waits], np.int64).reshape(-1, 3).T
        )
        pairs = [(index, *awaited) for index, wait in enumerate(waits) for awaited in self._awaited_by(wait)]
        waiting, awaited, awaited_ns = np.array(pairs, np.int64).reshape(-1, 3).T
        over_ns = starts_ns.copy()
        np.maximum.at(over_ns, waiting, np.minimum(awaited_ns, ends_ns[waiting]))
        over = window.builder.instants(over_ns)
        sites = window.builder.indexes(window.trace.strings, self._sites["name"])

        window.connect(self._host.at(starts_ns), over, starts_ns, role=Role.ORDER)
        # By the GPU's clock, work may end a little after the wait for it.
        early_ns = np.minimum(ends_ns[waiting] - awaited_ns, 0)
        closes = window.closes_step(starts_ns)
        labels: dict[str, ArrayLike] = {"role": Role.AWAITED, "call": calls[waiting], "closes_step": closes[waiting]}
        window.connect(awaited, over[waiting], starts_ns[waiting], duration_ns=early_ns, **labels)
        returning_ns = ends_ns - over_ns
        synchronises = window.trace.named(window.trace.calls, SYNCHRONISES)
        roles = []
        groups = []
        for wait, time_ns in zip(waits, returning_ns.tolist(), strict=True):
            last = self._on_host[wait.exchanges[-1]] if wait.exchanges else None
            groups.append(window.builder.texts[last.kind] if last else NONE)
            if last:
                roles.append(last.role)
            elif wait.call == NONE:
                roles.append(Role.LAUNCH if wait.work else Role.UNEXPLAINED)
            elif wait.copy != NONE or time_ns <= _LONGEST_WAKING_NS:
                roles.append(Role.BLOCKING)
            else:  # Freeing memory may be long work of its own.
                roles.append(Role.UNEXPLAINED if synchronises[wait.call] else Role.HOST)
        labels = {"role": roles, "name": sites, "call": calls, "group": groups, "closes_step": closes}
        window.connect(over, self._host.at(ends_ns), starts_ns, duration_ns=returning_ns, **labels)

    def _awaited_by(self, wait: Wait) -> list[tuple[int, int]]:
        """Instants, each with its recorded time."""
        work = self._work
        awaited = [(self._stops[row], work.ends[row]) for row in wait.work]
        awaited += [(self._host_stops[index], self._host_stops_ns[index]) for index in wait.exchanges]
        if wait.copy != NONE and work.ends[wait.copy] <= wait.end_ns:
            awaited.append((self._stops[wait.copy], work.ends[wait.copy]))
        elif wait.copy != NONE and work.starts[wait.copy] <= wait.end_ns:  # The call returns once it has staged all.
            awaited.append((self._starts[wait.copy], work.starts[wait.copy]))
        return awaited

    def _once_all_is_done(self, host_ns: Integers, recorded_ns: Integers) -> Integers:
        """For each time on the host, the instant by which it has come and all that was launched before it is done."""
        window = self._window
        instants = window.builder.instants(recorded_ns)
        window.connect(self._host.at(host_ns), instants, window.starts, role=Role.ORDER)
        for stream in self._work.streams.values():
            rows = np.array(stream.rows)
            earliest_to_come_ns = np.minimum.accumulate(self._work.launch_ns[rows][::-1])[::-1]
            count = np.searchsorted(earliest_to_come_ns, host_ns)
            has_work = count > 0
            last = rows[count[has_work] - 1]
            window.connect(self._stops[last], instants[has_work], window.starts[has_work], role=Role.ORDER)
        return instants


def _by_place(work: DeviceWork, exchanged: list[Exchanged]) -> tuple[dict[int, Exchanged], list[Exchanged]]:
    """Those that are a kernel, by its row, and those that are work on the host."""
    rows = np.flatnonzero(np.isin(work.starts, [each.start_ns for each in exchanged]))
    row_of_span = {(int(work.starts[row]), int(work.ends[row])): row for row in rows.tolist()}
    on_device = {}
    on_host = []
    for each in exchanged:
        row = row_of_span.pop((each.start_ns, each.end_ns), None)
        if row is not None:
            on_device[row] = each
        else:
            on_host.append(each)
    return on_device, on_host
