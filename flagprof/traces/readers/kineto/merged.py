"""Give each event of a merged file to the process that recorded it.

The host's events name their process. A GPU's name only a device, and every process numbers its devices and its
launches alike, so their owner has to be worked out.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from flagprof.model.events import NONE, Events, Integers, Mask, Trace, distinct, joined
from flagprof.traces.readers.kineto.origins import Label, OriginBuilder, Track
from flagprof.traces.rows import Processes

_PID_IN_TEXT = re.compile(r"(?:^|\D)([0-9]{1,9})$")


def separate(trace: Trace, records: list[Events], builder: OriginBuilder) -> None:
    """Turn the origin of each row and each record into its process. Failing that, the file is one process, in doubt."""
    file = _MergedFile(trace, builder)
    owners = file.owners_of_work() if len(file.processes) > 1 else None
    if owners is not None:
        file.assign(owners, records)
        return
    for table in (*trace.tables.values(), *records):
        table["process"] = 0
    if len(file.processes) > 1:
        trace.info.is_mixed = True
        trace.info.doubts.append(
            f"{len(file.processes)} processes are merged in it, and are added up since nothing tells whose each "
            "kernel is; give each rank's own file"
        )
    elif trace.info.rank is None:
        trace.info.rank = next(iter(file.ranks().values()), None)


class _MergedFile:
    def __init__(self, trace: Trace, builder: OriginBuilder) -> None:
        self._trace = trace
        self._builder = builder
        self._origins = list(builder.origins)
        self._work = joined([trace.kernels, trace.copies])
        self._labels = {origin.track: builder.label_of(origin.track) for origin in self._origins}
        self.processes: dict[int, Label | None] = {}
        self._process_by_track: dict[Track, int] = {}
        self._find_processes()
        self._process_of_call = self._by_origin(self._process_by_track)[trace.calls["process"]]

    def _find_processes(self) -> None:
        hosts = list(dict.fromkeys(self._builder.host_runs))
        tracks = hosts or list(self._labels)  # Some tools keep only the GPUs' events.
        if not all(self._labels[track] for track in tracks):  # A label that only some events have is no rank's.
            self._labels = dict.fromkeys(self._labels)
        numbers = Processes()
        for track in tracks:
            label = self._labels[track]
            if hosts:
                match = _PID_IN_TEXT.search(track.pid)
                process = numbers[(label, track.pid), int(match[1]) if match else 0]
            else:
                process = numbers[label, label.rank if label else 0]
            self.processes[process] = label
            self._process_by_track[track] = process

    def ranks(self) -> dict[int, int]:
        """The rank of each process for which the file gives one."""
        recorded = {}
        for track, claimed in self._builder.recorded_ranks.items():
            if len(claimed) == 1 and track in self._process_by_track:
                (recorded[self._process_by_track[track]],) = claimed
        if len(set(recorded.values())) == len(self.processes):  # A label may only count the files that were merged.
            return recorded
        labelled = {key: label.rank for key, label in self.processes.items() if label and label.rank is not None}
        has_ranks_as_pids = sorted(self.processes) == list(range(self._trace.info.world_size or 0))
        if has_ranks_as_pids and not labelled:
            return {process: process for process in self.processes}
        return labelled

    def owners_of_work(self) -> Integers | None:
        """For each kernel and then each copy, its process. None where the file does not tell."""
        by_label: Integers = self._by_origin(self._by_label())[self._work["process"]]
        if (by_label != NONE).all():
            return by_label
        for owners in self._guesses():
            if (owners != NONE).all() and self._leaves_none_without_work(owners):
                return owners
        return None

    def assign(self, owners: Integers, records: list[Events]) -> None:
        trace = self._trace
        first_process = next(iter(self.processes))
        of_origin = self._by_origin(self._process_by_track)
        for fallback in (self._by_origin(self._by_label()), self._by_neighbour(), first_process):
            of_origin = np.where(of_origin == NONE, fallback, of_origin)
        for table in (trace.calls, trace.ranges, trace.operators, *records):
            table["process"] = of_origin[table["process"]]
        trace.kernels["process"] = owners[: len(trace.kernels)]
        trace.copies["process"] = owners[len(trace.kernels) :]
        trace.info.merged_processes = list(self.processes)
        trace.info.process_ranks = self.ranks()
        # These are from whichever file came first.
        trace.info.rank = None
        trace.info.groups = []

    def _guesses(self) -> Iterator[Integers]:
        """The surest first. Each has NONE for the rows that it cannot place."""
        origin_of_work = self._work["process"]
        yield self._by_distinct_ids()
        yield self._by_origin(self._process_by_track)[origin_of_work]
        if len(self._builder.host_runs) == len(self.processes):  # One rank's events follow another's.
            by_neighbour = self._by_neighbour()[origin_of_work]
            yield np.where(by_neighbour == NONE, next(iter(self.processes)), by_neighbour)
        yield self._by_ids_of_device()

    def _leaves_none_without_work(self, owners: Integers) -> bool:
        """Whether each process that launched any of the work gets some."""
        links = self._work["link"]
        has_launched = np.isin(self._trace.calls["link"], links[links != NONE])
        return bool(np.isin(self._process_of_call[has_launched], owners).all())

    def _by_origin(self, process_by_track: dict[Track, int]) -> Integers:
        return np.array([process_by_track.get(origin.track, NONE) for origin in self._origins], np.int64)

    def _by_label(self) -> dict[Track, int]:
        """For the tracks whose label only one process has."""
        process_by_label: dict[Label | None, int] = {}
        for process, label in self.processes.items():
            process_by_label[label] = NONE if label in process_by_label else process
        return {track: process_by_label.get(label, NONE) for track, label in self._labels.items() if label}

    def _by_neighbour(self) -> Integers:
        """For each origin, the process whose events lie around it in the file."""
        tracks = [origin.neighbour for origin in self._origins]
        return np.array([self._process_by_track[track] if track else NONE for track in tracks], np.int64)

    def _by_distinct_ids(self) -> Integers:
        """Where no two processes share an id. Work without a launch goes with the rest of its device's."""
        owners = np.full(len(self._work), NONE, np.int64)
        for process in self.processes:
            is_own = self._launched_by(process)
            if (owners[is_own] != NONE).any():
                return np.full_like(owners, NONE)
            owners[is_own] = process
        for rows in self._rows_by_device():
            known = np.setdiff1d(owners[rows], [NONE])
            if len(known) == 1:
                owners[rows] = known[0]
        return owners

    def _by_ids_of_device(self) -> Integers:
        """Where one process alone has a call for each piece of a device's work that any has."""
        launched = {process: self._launched_by(process) for process in self.processes}
        by_any = np.any(list(launched.values()), axis=0)
        owners = np.full(len(self._work), NONE, np.int64)
        for rows in self._rows_by_device():
            fitting = [process for process, is_own in launched.items() if (is_own[rows] == by_any[rows]).all()]
            if len(fitting) == 1:
                owners[rows] = fitting[0]
        return owners

    def _launched_by(self, process: int) -> Mask:
        """Which of the work has the id of one of the process's calls."""
        links = self._trace.calls["link"][self._process_of_call == process]
        return np.isin(self._work["link"], links[links != NONE])

    def _rows_by_device(self) -> Iterator[Integers]:
        """The rows of the work that is on each track."""
        numbers = {track: number for number, track in enumerate(self._labels)}
        track_of_work = self._by_origin(numbers)[self._work["process"]]
        for number in distinct(track_of_work):
            yield np.flatnonzero(track_of_work == number)
