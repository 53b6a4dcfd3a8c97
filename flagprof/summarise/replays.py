"""Compare the replays of one graph with each other. A replay has one launch, so no other check sees its losses."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from flagprof.model.events import NONE, Integers
from flagprof.model.timeline import Timeline
from flagprof.model.verdicts import Caveat, Level

_HIP_RUNTIMES_LOSING_GRAPHS = range(70200000, 70300000)

_Kernels = frozenset[tuple[int, int]]
"""What a replay ran: pairs of a kernel's name and its number of calls."""


@dataclass(frozen=True)
class _Graph:
    """Which graph a replay is of. Where graphs have no ids, a replay's place in its step stands in for one."""

    id: int | None = None
    replays_in_step: int = 0
    position_in_step: int = 0


@dataclass
class _Replay:
    step: int
    """An index into the marks, or NONE."""
    graph: _Graph
    kernels: _Kernels
    has_copies: bool


def caveats_of_replays(timeline: Timeline, launches: Integers) -> Iterator[tuple[int, Caveat]]:
    """Each caveat with the index of its step. `launches` are the rows of the replays among the calls."""
    replays = _describe(timeline, launches)
    of_any_graph = Counter(replay.kernels for replay in replays)
    by_graph: defaultdict[_Graph, Counter[_Kernels]] = defaultdict(Counter)
    for replay in replays:
        by_graph[replay.graph][replay.kernels] += 1

    version = timeline.trace.info.versions.get("hip_runtime", "")
    runtime_loses_graphs = version.isdigit() and int(version) in _HIP_RUNTIMES_LOSING_GRAPHS
    for replay in replays:
        if runtime_loses_graphs:
            reason = "graphs ran on ROCm 7.2, whose tracer drops graph kernels before 7.2.2"
            yield replay.step, Caveat(Level.SUSPECT, reason)
        if caveat := _judge(replay, by_graph[replay.graph], of_any_graph):
            yield replay.step, caveat


def _describe(timeline: Timeline, launches: Integers) -> list[_Replay]:
    """The replays, in the order of their launches."""
    trace = timeline.trace
    launches = launches[np.argsort(trace.calls["start_ns"][launches], kind="stable")]
    rows = np.flatnonzero(np.isin(timeline.kernel_call, launches))
    launch_of_kernel = timeline.kernel_call[rows].tolist()
    graph_ids = dict(zip(launch_of_kernel, trace.kernels["graph"][rows].tolist(), strict=True))
    calls = Counter(zip(launch_of_kernel, trace.kernels["name"][rows].tolist(), strict=True))
    kernels: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for (launch, name), count in calls.items():
        kernels[launch].append((name, count))
    with_copies = set(timeline.copy_call.tolist())

    steps = timeline.call_step[launches].tolist()
    replays_in_step = Counter(steps)
    seen_in_step: Counter[int] = Counter()
    replays = []
    for launch, step in zip(launches.tolist(), steps, strict=True):
        if graph_ids.get(launch, NONE) != NONE:
            graph = _Graph(id=graph_ids[launch])
        elif step != NONE:
            graph = _Graph(replays_in_step=replays_in_step[step], position_in_step=seen_in_step[step])
        else:
            graph = _Graph()
        seen_in_step[step] += 1
        replays.append(_Replay(step, graph, frozenset(kernels[launch]), launch in with_copies))
    return replays


def _judge(replay: _Replay, of_its_graph: Counter[_Kernels], of_any_graph: Counter[_Kernels]) -> Caveat | None:
    """The counters tell how many replays ran each set of kernels."""
    size = _size(replay.kernels)
    if not size and not replay.has_copies:
        return Caveat(Level.LOSSY, "a graph was replayed, but none of its kernels was recorded")
    has_twin = of_its_graph[replay.kernels] > 1
    no_comparison = Caveat(Level.BLIND, "a graph replay has no other to be compared with")

    if replay.graph.id is not None:
        if fuller := _size_of_fuller(replay.kernels, of_its_graph):
            return Caveat(Level.LOSSY, f"a replay has {size} kernels, and another of the same graph has {fuller}")
        return None if has_twin else no_comparison

    # With no id, a smaller replay may simply be of another graph.
    if has_twin:
        return None
    is_unique = of_any_graph[replay.kernels] == 1
    if fuller := _size_of_fuller(replay.kernels, of_any_graph if is_unique else of_its_graph):
        reason = f"a graph replay has only {size} of the {fuller} kernels of another: lost, or a smaller graph"
        return Caveat(Level.SUSPECT, reason)
    if is_unique or _size_of_fuller(replay.kernels, of_any_graph):
        return no_comparison
    return None


def _size_of_fuller(kernels: _Kernels, others: Iterable[_Kernels]) -> int | None:
    """The size of the smallest of `others` that has all these kernels and more."""
    sizes = []
    for other in others:
        calls = dict(other)
        if other and other != kernels and all(calls.get(name, 0) >= count for name, count in kernels):
            sizes.append(_size(other))
    return min(sizes, default=None)


def _size(kernels: _Kernels) -> int:
    return sum(count for _, count in kernels)
