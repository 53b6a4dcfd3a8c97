"""Read a file that may have been merged from several, keeping for each event every sign of where it came from."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

from flagprof.model.events import Content, Events
from flagprof.traces.readers.kineto import collectives
from flagprof.traces.readers.kineto.categories import PYTHON_CALL, modules_among, table_of
from flagprof.traces.readers.kineto.columns import TableBuilder
from flagprof.traces.readers.kineto.schema import Event

_RANK = re.compile(r"(?<![a-z])(?<!local.)(?<!node.)(?<![tpdec]p.)rank[\s_:=#\[-]*([0-9]{1,6})(?![0-9])", re.I)
_TAG = re.compile(r"^\[(?:TP([0-9]{1,6})|[^\]]+)\]")
"""SGLang puts a rank's coordinates before each pid, as in `[TP01-DP00] 4242`. A lone TP is the rank."""
_NAMING_EVENTS = ("process_name", "process_labels")


class Label(NamedTuple):
    """What the tool that merged the file wrote on the events of one rank."""

    rank: int | None
    tag: str = ""


class Track(NamedTuple):
    """What an event says about its process or its device."""

    pid: str
    rank: int | None
    """From its arguments."""


@dataclass(frozen=True)
class Origin:
    track: Track
    neighbour: Track | None
    """That of the host's event beside it in the file. None for the host's own events, and before the first."""


class OriginBuilder(TableBuilder):
    """Each row's `process` is the number of its origin."""

    tells_processes_apart = True

    def __init__(self) -> None:
        super().__init__()
        self.origins: dict[Origin, int] = {}
        self.host_runs: list[Track] = []
        """The tracks of operators, calls and steps in the file's order, once for each run of events."""
        self.recorded_ranks: defaultdict[Track, set[int]] = defaultdict(set)
        """The global ranks that each track's records of collectives claim."""
        self._labels_by_pid: defaultdict[str, set[Label]] = defaultdict(set)
        self._origin_by_event: dict[int, int] = {}

    def label_of(self, track: Track) -> Label | None:
        if track.rank is not None:
            return Label(track.rank)
        if label := _label_in(track.pid):
            return label
        # Where the pids were left as they were, every rank names the same devices.
        named = self._labels_by_pid.get(track.pid, set())
        return next(iter(named)) if len(named) == 1 else None

    def _tables(self, batch: list[Event[Any]]) -> dict[str, Events]:
        spans = [event for event in batch if event.ph == "X" and table_of(event.cat)]
        host_runs = self.host_runs[-1:]
        origins = []
        for event, following in zip(spans, [*spans[1:], None], strict=False):
            track = _track_of(event)
            if _shows_a_process(event):
                if host_runs[-1:] != [track]:
                    host_runs.append(track)
                origins.append(Origin(track, None))
            elif following and _launched(following, event):  # Kineto may write a kernel just before its launch.
                origins.append(Origin(track, _track_of(following)))
            else:
                origins.append(Origin(track, host_runs[-1] if host_runs else None))
        numbers = [self.origins.setdefault(origin, len(self.origins)) for origin in origins]
        self._origin_by_event = dict(zip(map(id, spans), numbers, strict=True))
        for event in modules_among(event for event in batch if event.cat == PYTHON_CALL):
            origin = Origin(_track_of(event), host_runs[-1] if host_runs else None)
            self._origin_by_event[id(event)] = self.origins.setdefault(origin, len(self.origins))
        tables = super()._tables(batch)
        # A batch that fails is read again, so its runs count only now.
        self.host_runs[-1:] = host_runs
        self._note_ranks(batch)
        return tables

    def _rows(self, table: Content, found: list[Event[Any]]) -> Events:
        rows = super()._rows(table, found)
        rows["process"] = [self._origin_by_event[id(event)] for event in found]
        return rows

    def _note_ranks(self, batch: list[Event[Any]]) -> None:
        for event in batch:
            if event.ph == "M" and event.name in _NAMING_EVENTS:
                if label := _label_in(str(event.args.name or event.args.labels)):
                    self._labels_by_pid[str(event.pid)].add(label)
            elif event.name == collectives.RECORD_NAME and (rank := collectives.caller_of(event.args)) is not None:
                self.recorded_ranks[_track_of(event)].add(rank)


def _track_of(event: Event[Any]) -> Track:
    rank = event.args.rank
    is_number = rank is not None and re.fullmatch("[0-9]{1,6}", str(rank))
    return Track(str(event.pid), int(rank) if is_number else None)


def _shows_a_process(event: Event[Any]) -> bool:
    """Other ranges may be on tracks that people have added."""
    table = table_of(event.cat)
    if table is Content.RANGES:
        return event.name.startswith("ProfilerStep#")
    return table in (Content.CALLS, Content.OPERATORS)


def _launched(call: Event[Any], work: Event[Any]) -> bool:
    link = work.args.correlation
    return link is not None and link == call.args.correlation and table_of(call.cat) is Content.CALLS


def _label_in(text: str) -> Label | None:
    if match := _RANK.search(text):
        return Label(int(match[1]))
    if match := _TAG.match(text):
        return Label(int(match[1])) if match[1] else Label(None, match[0])
    return None
