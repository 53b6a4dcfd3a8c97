"""Ranks as one Chrome-JSON timeline, in torch.profiler's categories, which Perfetto opens and flagprof reads back."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from flagprof.analysis.excerpt import Excerpt, Progress, RankExtent, main_process
from flagprof.analysis.explain.marking import Marking, Stretch
from flagprof.model.events import NONE, Events, Integers, ends, events, joined
from flagprof.model.exported import STEP_NAME
from flagprof.model.summary import Rank
from flagprof.model.timeline import Timeline
from flagprof.store.export import CRITICAL_PATH_CATEGORY, KEY, STEP_CATEGORY, TRACKS_PER_LANE, header

Lines = list[str]
"""Each is one event as JSON. They are formatted by hand, for speed and for exact times."""

_RANGE = "user_annotation"
_OPERATOR = "cpu_op"
_CALL = "cuda_runtime"
_KERNEL = "kernel"
_COPY = "gpu_memcpy"
_FLOW_START = '"ph":"s"'
_FLOW_END = '"ph":"f","bp":"e"'
_MARGIN_NS = 1000
"""Before the first event, since a time of 0 means that a kernel has none."""
_EVENTS_PER_PIECE = 1 << 16
_SLICE_COLUMNS = ["start_ns", "duration_ns", "name", "process", "lane", "link", "graph", "detail"]


class _Group(NamedTuple):
    """Tables whose events share tracks."""

    track_name: str
    """With `{}` for the thread or stream."""
    tables: dict[str, Events]
    """By category."""
    names: list[str]
    """What the events' `name` indexes, each as JSON."""
    on_gpu: bool = False


def timeline(excerpt: Excerpt, marking: Marking, progress: Progress | None) -> Iterator[str]:
    """The file's text, piece by piece."""
    extents = excerpt.extents
    alignment = excerpt.aligner.report()
    origin_ns = min(each.first_ns + each.shift_ns for each in extents if each.first_ns is not None) - _MARGIN_NS
    pids_by_rank = _number_processes(extents)
    ranks = [excerpt.describe(extent, pids) for extent, pids in zip(extents, pids_by_rank, strict=True)]
    head = {
        "schemaVersion": 1,
        "displayTimeUnit": "ns",
        "baseTimeNanoseconds": max(origin_ns, 0),
        KEY: header(ranks, excerpt.run.run_id, origin_ns, alignment),
    }
    note = {"ph": "i", "s": "g", "name": alignment["summary"], "pid": 1, "tid": 0, "ts": 0}
    open_head = json.dumps(head).removesuffix("}")
    yield f'{open_head},\n"traceEvents": [\n{json.dumps(note)}'
    writer = _Writer(excerpt, origin_ns)
    for extent, pids in zip(excerpt.in_turn(progress), pids_by_rank, strict=True):
        for lines in writer.rank(extent, pids, marking.stretches.get(extent.rank.source, [])):
            if lines:
                yield ",\n" + ",\n".join(lines)
    yield "\n]}\n"


def _number_processes(extents: list[RankExtent]) -> list[list[int]]:
    """For each rank, the ids in the file of its main process and then of its helpers."""
    pids_by_rank = []
    next_pid = 1
    for extent in extents:
        count = 1 + len(extent.helpers)
        pids_by_rank.append(list(range(next_pid, next_pid + count)))
        next_pid += count
    return pids_by_rank


class _Writer:
    """Writes the ranks one by one, and keeps the ids of tracks and flows distinct across them."""

    def __init__(self, excerpt: Excerpt, origin_ns: int) -> None:
        self._excerpt = excerpt
        self._origin_ns = origin_ns
        self._lane_numbers: dict[tuple[int, str], int] = {}
        self._named_tracks: set[int] = set()
        self._flows_written = 0

    def rank(self, extent: RankExtent, pids: list[int], critical: list[Stretch]) -> Iterator[Lines]:
        main_pid, *helper_pids = pids
        helpers = dict(zip(extent.helpers, helper_pids, strict=True))
        yield _name_processes(extent.rank, main_pid, helpers)
        if critical:
            yield self._critical_path(critical, main_pid, extent.shift_ns - self._origin_ns)
        first_link = 0
        for part in self._excerpt.timelines(extent.rank):
            pid_of = helpers | {main_process(part): main_pid}
            yield from self._capture(part, pid_of, extent.shift_ns - self._origin_ns, first_link)
            # Ids may begin anew in each capture.
            linked = (part.trace.calls, part.trace.kernels, part.trace.copies)
            first_link += 1 + max(int(table["link"].max(initial=0)) for table in linked)

    def _critical_path(self, stretches: list[Stretch], pid: int, offset_ns: int) -> Lines:
        name = "critical path"
        tid = self._lane_numbers.setdefault((pid, name), len(self._lane_numbers) + 1) * TRACKS_PER_LANE
        return self._name_track(pid, tid, name) + [
            f'{{"ph":"X","cat":"{CRITICAL_PATH_CATEGORY}","name":{json.dumps(each.part)},"pid":{pid},"tid":{tid},'
            f'"ts":{_microseconds(each.start_ns + offset_ns)},"dur":{_microseconds(each.end_ns - each.start_ns)}}}'
            for each in stretches
        ]

    def _capture(self, part: Timeline, pid_of: dict[int, int], offset_ns: int, first_link: int) -> Iterator[Lines]:
        placed: dict[str, Events] = {}  # By category, with the file's times and ids.
        for group in _groups(part):
            rows = joined(group.tables.values())
            rows["start_ns"] = np.where(rows["start_ns"] == NONE, 0, rows["start_ns"] + offset_ns)
            rows["link"][rows["link"] != NONE] += first_link
            rows["process"] = [pid_of[process] for process in rows["process"].tolist()]
            yield self._assign_tracks(rows, group.track_name)
            first = 0
            for category, table in group.tables.items():
                placed[category] = rows[first : first + len(table)]
                first += len(table)
                streams = table["lane"] if group.on_gpu else None
                yield from _slices(category, placed[category], streams, group.names, part.trace.strings)
        yield from self._flows(placed[_CALL], placed[_KERNEL], part.kernel_call)
        yield from self._flows(placed[_CALL], placed[_COPY], part.copy_call)

    def _flows(self, calls: Events, work: Events, call_of_work: Integers) -> Iterator[Lines]:
        """An arrow from each call to the work that it launched, where that has a time."""
        linked = np.flatnonzero((call_of_work != NONE) & (work["start_ns"] != 0))
        for first in range(0, len(linked), _EVENTS_PER_PIECE):
            piece = linked[first : first + _EVENTS_PER_PIECE]
            first_id = self._flows_written + 1
            yield _flow_ends(calls[call_of_work[piece]], _FLOW_START, first_id)
            yield _flow_ends(work[piece], _FLOW_END, first_id)
            self._flows_written += len(piece)

    def _assign_tracks(self, rows: Events, track_name: str) -> Lines:
        """Turn each row's lane into a `tid`, and name the tracks that are new."""
        lines = []
        for indexes in _by_lane(rows):
            first_row = rows[indexes[0]]
            pid = int(first_row["process"])
            name = track_name.format(first_row["lane"])
            lane_number = self._lane_numbers.setdefault((pid, name), len(self._lane_numbers) + 1)
            first_tid = lane_number * TRACKS_PER_LANE
            tracks = _tracks(rows["start_ns"][indexes], ends(rows[indexes]))
            rows["lane"][indexes] = first_tid + np.array(tracks)
            lines += self._name_track(pid, first_tid, name)
            for track in range(1, max(tracks) + 1):
                lines += self._name_track(pid, first_tid + track, f"{name} (overlapping)")
        return lines

    def _name_track(self, pid: int, tid: int, name: str) -> Lines:
        if tid in self._named_tracks:
            return []
        self._named_tracks.add(tid)
        return [_metadata("thread_name", pid, tid, name=name), _metadata("thread_sort_index", pid, tid, sort_index=tid)]


def _name_processes(rank: Rank, main_pid: int, helper_pids: dict[int, int]) -> Lines:
    title = ", ".join(word for word in (rank.label, rank.host, rank.device) if word)
    names = {main_pid: title} | {pid: f"{title}, process {process}" for process, pid in helper_pids.items()}
    lines = []
    for pid, name in names.items():
        lines.append(_metadata("process_name", pid, 0, name=name))
        lines.append(_metadata("process_sort_index", pid, 0, sort_index=pid))
    lines.append(_metadata("process_labels", main_pid, 0, labels=rank.completeness))
    return lines


def _groups(part: Timeline) -> list[_Group]:
    trace = part.trace
    count = len(part.marks)
    steps = events(
        count,
        start_ns=part.starts,
        duration_ns=part.ends - part.starts,
        process=main_process(part),
        name=np.arange(count),
    )
    step_names = [json.dumps(STEP_NAME.format(mark.step)) for mark in part.marks]
    names = [json.dumps(text) for text in trace.strings]
    return [
        _Group("steps", {STEP_CATEGORY: steps}, step_names),
        _Group("thread {}", {_RANGE: trace.ranges, _OPERATOR: trace.operators, _CALL: trace.calls}, names),
        _Group("stream {}", {_KERNEL: trace.kernels, _COPY: trace.copies}, names, on_gpu=True),
    ]


def _by_lane(rows: Events) -> list[Integers]:
    """For each lane of each process, the indexes of its rows: by their start, and an outer one before an inner."""
    if not len(rows):
        return []
    order = np.lexsort((-rows["duration_ns"], rows["start_ns"], rows["lane"], rows["process"]))
    is_last_of_lane = (np.diff(rows["process"][order]) != 0) | (np.diff(rows["lane"][order]) != 0)
    return np.split(order, np.flatnonzero(is_last_of_lane) + 1)


def _tracks(starts: Integers, finishes: Integers) -> list[int]:
    """For events in order, the first track on which each nests. Perfetto drops one that only partly overlaps."""
    open_ends_by_track: list[list[int]] = [[] for _ in range(TRACKS_PER_LANE)]
    last_track = TRACKS_PER_LANE - 1
    tracks = []
    for start, end in zip(starts.tolist(), finishes.tolist(), strict=True):
        for track, open_ends in enumerate(open_ends_by_track):
            while open_ends and open_ends[-1] <= start:
                open_ends.pop()
            if not open_ends or end <= open_ends[-1] or track == last_track:
                open_ends.append(end)
                tracks.append(track)
                break
    return tracks


def _slices(
    category: str, rows: Events, streams: Integers | None, names: list[str], strings: list[str]
) -> Iterator[Lines]:
    """Only events on the GPU have `streams`."""
    shapes = {index: _shapes(strings[index]) for index in set(rows["detail"].tolist()) if index != NONE}
    for first in range(0, len(rows), _EVENTS_PER_PIECE):
        piece = slice(first, first + _EVENTS_PER_PIECE)
        records = rows[piece][_SLICE_COLUMNS].tolist()
        own_streams = [None] * len(records) if streams is None else streams[piece].tolist()
        lines = []
        for (start, duration, name, pid, tid, link, graph, detail), stream in zip(records, own_streams, strict=True):
            args = shapes.get(detail, "")  # Each argument has a comma before it.
            if link != NONE:
                args += f',"correlation":{link}'
            if stream is not None:
                args += f',"stream":{stream}'
                if graph != NONE:
                    args += f',"graph id":{graph}'
            lines.append(
                f'{{"ph":"X","cat":"{category}","name":{names[name]},"pid":{pid},"tid":{tid},'
                f'"ts":{_microseconds(start)},"dur":{_microseconds(duration)},"args":{{{args.removeprefix(",")}}}}}'
            )
        yield lines


def _shapes(detail: str) -> str:
    try:
        dimensions, types = json.loads(detail)
        return f',"Input Dims":{json.dumps(dimensions)},"Input type":{json.dumps(types)}'
    except (ValueError, TypeError, RecursionError):
        return ""


def _flow_ends(rows: Events, phase: str, first_id: int) -> Lines:
    columns = zip(rows["process"].tolist(), rows["lane"].tolist(), rows["start_ns"].tolist(), strict=True)
    return [
        f'{{{phase},"cat":"launch","name":"launch","id":{flow},"pid":{pid},"tid":{tid},"ts":{_microseconds(time_ns)}}}'
        for flow, (pid, tid, time_ns) in enumerate(columns, first_id)
    ]


def _microseconds(time_ns: int) -> str:
    """Exact, where a float would lose the nanoseconds."""
    if time_ns <= 0:
        return "0"
    return f"{time_ns // 1000}.{time_ns % 1000:03d}"


def _metadata(what: str, pid: int, tid: int, **args: object) -> str:
    return json.dumps({"ph": "M", "name": what, "pid": pid, "tid": tid, "args": args})
