"""Ranks as one Chrome-JSON timeline, in torch.profiler's categories, which Perfetto opens and flagprof reads back."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from flagprof.analysis.excerpt import Excerpt, RankExtent, main_process
from flagprof.model.events import NONE, Events, Integers, ends, events, joined
from flagprof.model.exported import STEP_NAME
from flagprof.model.timeline import Timeline
from flagprof.store.export import KEY, STEP_CATEGORY, TRACKS_PER_LANE, header

_ON_HOST = {"ranges": "user_annotation", "operators": "cpu_op", "calls": "cuda_runtime"}
_ON_GPU = {"kernels": "kernel", "copies": "gpu_memcpy"}
_MARGIN_NS = 1000
"""Before the first event, since a time of 0 means that a kernel has none."""
_CHUNK = 1 << 16


def timeline(excerpt: Excerpt, alignment: dict[str, Any]) -> Iterator[str]:
    """The file's text, piece by piece."""
    extents = excerpt.extents
    origin = min(each.first_ns + each.shift_ns for each in extents if each.first_ns is not None) - _MARGIN_NS
    pids, free = [], 1
    for extent in extents:
        pids.append(list(range(free, free := free + 1 + len(extent.helpers))))
    ranks = [excerpt.describe(extent, own) for extent, own in zip(extents, pids, strict=True)]
    head = {
        "schemaVersion": 1,
        "displayTimeUnit": "ns",
        "baseTimeNanoseconds": max(origin, 0),
        KEY: header(ranks, excerpt.run.run_id, origin, alignment),
    }
    note = {"ph": "i", "s": "g", "name": alignment["summary"], "pid": 1, "tid": 0, "ts": 0}
    yield f'{json.dumps(head)[:-1]},\n"traceEvents": [\n{json.dumps(note)}'
    writer = _Writer()
    for extent, own in zip(extents, pids, strict=True):
        lines = writer.rank(extent, own, excerpt.timelines(extent.rank), extent.shift_ns - origin)
        yield from (",\n" + ",\n".join(chunk) for chunk in lines if chunk)
    yield "\n]}\n"


class _Writer:
    def __init__(self) -> None:
        self._lanes: dict[tuple[int, str], int] = {}
        self._named: set[int] = set()
        self._flows = 0

    def rank(
        self, extent: RankExtent, pids: list[int], parts: Iterable[Timeline], offset_ns: int
    ) -> Iterator[list[str]]:
        rank = extent.rank
        title = ", ".join(filter(None, [rank.label, rank.host, rank.device]))
        for pid, name in zip(pids, [title, *(f"{title}, process {each}" for each in extent.helpers)], strict=True):
            yield [_about("process_name", pid, 0, name=name), _about("process_sort_index", pid, 0, sort_index=pid)]
        yield [_about("process_labels", pids[0], 0, labels=rank.completeness)]
        first_link = 0
        for part in parts:
            pid_of = dict(zip(extent.helpers, pids[1:], strict=True)) | {main_process(part): pids[0]}
            yield from self._capture(part, pid_of, offset_ns, first_link)
            # Ids may begin anew in each capture.
            linked = (part.trace.calls, part.trace.kernels, part.trace.copies)
            first_link += 1 + max(int(table["link"].max(initial=0)) for table in linked)

    def _capture(self, part: Timeline, pid_of: dict[int, int], offset_ns: int, first_link: int) -> Iterator[list[str]]:
        trace = part.trace
        steps = events(len(part.marks), start_ns=part.starts, duration_ns=part.ends - part.starts)
        steps["process"], steps["name"] = main_process(part), np.arange(len(steps))
        step_names = [STEP_NAME.format(mark.step) for mark in part.marks]
        placed: dict[str, Events] = {}
        for label, tables in (
            ("steps", {STEP_CATEGORY: steps}),
            ("thread {}", {category: getattr(trace, name) for name, category in _ON_HOST.items()}),
            ("stream {}", {category: getattr(trace, name) for name, category in _ON_GPU.items()}),
        ):
            rows = joined(tables.values())
            rows["start_ns"] = np.where(rows["start_ns"] == NONE, 0, rows["start_ns"] + offset_ns)
            rows["link"][rows["link"] != NONE] += first_link
            rows["process"] = [pid_of[process] for process in rows["process"].tolist()]
            lanes = rows["lane"].copy()
            yield self._place(rows, label)
            names = [json.dumps(text) for text in (step_names if label == "steps" else trace.strings)]
            end = 0
            for category, table in tables.items():
                own = slice(end, end := end + len(table))
                placed[category] = rows[own]
                streams = lanes[own] if category in _ON_GPU.values() else None
                yield from _slices(category, rows[own], streams, names, trace.strings)
        for category, calls in ((_ON_GPU["kernels"], part.kernel_call), (_ON_GPU["copies"], part.copy_call)):
            work = placed[category]
            linked = np.flatnonzero((calls != NONE) & (work["start_ns"] != 0))
            for chunk in np.split(linked, range(_CHUNK, len(linked), _CHUNK)):
                yield _flows(placed[_ON_HOST["calls"]][calls[chunk]], 's"', self._flows)
                yield _flows(work[chunk], 'f","bp":"e"', self._flows)
                self._flows += len(chunk)

    def _place(self, rows: Events, label: str) -> list[str]:
        """Turn each row's lane into a `tid`, and name the tracks that are new."""
        lines = []
        order = np.lexsort((-rows["duration_ns"], rows["start_ns"], rows["lane"], rows["process"]))
        changes = np.flatnonzero(np.diff(rows["process"][order]) | np.diff(rows["lane"][order])) + 1
        for group in np.split(order, changes) if len(order) else ():
            pid, name = int(rows["process"][group[0]]), label.format(rows["lane"][group[0]])
            first = self._lanes.setdefault((pid, name), len(self._lanes) + 1) * TRACKS_PER_LANE
            tracks = _tracks(rows["start_ns"][group], ends(rows[group]))
            rows["lane"][group] = first + np.array(tracks)
            for tid in range(first, first + max(tracks) + 1):
                if tid not in self._named:
                    self._named.add(tid)
                    lines.append(_about("thread_name", pid, tid, name=name + " (overlapping)" * (tid > first)))
                    lines.append(_about("thread_sort_index", pid, tid, sort_index=tid))
        return lines


def _tracks(starts: Integers, finishes: Integers) -> list[int]:
    """For events in order, the first track on which each nests. Perfetto drops one that only partly overlaps."""
    stacks: list[list[int]] = [[] for _ in range(TRACKS_PER_LANE)]
    result = []
    for start, end in zip(starts.tolist(), finishes.tolist(), strict=True):
        track = 0
        while True:
            stack = stacks[track]
            while stack and stack[-1] <= start:
                stack.pop()
            if not stack or end <= stack[-1] or track == TRACKS_PER_LANE - 1:
                break
            track += 1
        stack.append(end)
        result.append(track)
    return result


def _slices(
    category: str, rows: Events, streams: Integers | None, names: list[str], strings: list[str]
) -> Iterator[list[str]]:
    shapes = {NONE: ""} | {index: _shapes(strings[index]) for index in set(rows["detail"].tolist()) - {NONE}}
    for first in range(0, len(rows), _CHUNK):
        chunk, lines = rows[first : first + _CHUNK].tolist(), []
        on_streams = [None] * len(chunk) if streams is None else streams[first : first + _CHUNK].tolist()
        for (start, duration, name, pid, tid, link, graph, detail), stream in zip(chunk, on_streams, strict=True):
            args = shapes[detail]
            if link != NONE:
                args += f',"correlation":{link}'
            if stream is not None:
                args += f',"stream":{stream}' + (f',"graph id":{graph}' if graph != NONE else "")
            lines.append(
                f'{{"ph":"X","cat":"{category}","name":{names[name]},"pid":{pid},"tid":{tid},'
                f'"ts":{_microseconds(start)},"dur":{_microseconds(duration)},"args":{{{args[1:]}}}}}'
            )
        yield lines


def _shapes(detail: str) -> str:
    try:
        dimensions, types = json.loads(detail)
        return f',"Input Dims":{json.dumps(dimensions)},"Input type":{json.dumps(types)}'
    except (ValueError, TypeError, RecursionError):
        return ""


def _flows(rows: Events, phase: str, first_id: int) -> list[str]:
    columns = zip(rows["process"].tolist(), rows["lane"].tolist(), rows["start_ns"].tolist(), strict=True)
    return [
        f'{{"ph":"{phase},"cat":"launch","name":"launch","id":{flow},"pid":{pid},"tid":{tid},"ts":{_microseconds(ns)}}}'
        for flow, (pid, tid, ns) in enumerate(columns, first_id + 1)
    ]


def _microseconds(ns: int) -> str:
    return f"{ns // 1000}.{ns % 1000:03d}" if ns > 0 else "0"


def _about(what: str, pid: int, tid: int, **args: object) -> str:
    return json.dumps({"ph": "M", "name": what, "pid": pid, "tid": tid, "args": args})
