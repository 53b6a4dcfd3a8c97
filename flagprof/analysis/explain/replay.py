"""Work out every instant of a graph from its durations, and the chain of edges that decides the last one."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from flagprof.analysis.explain.graph import ORIGIN, Durations, Graph
from flagprof.model.events import Integers

Times = NDArray[np.float64]
"""For each instant, its time since the origin."""


class CycleError(ValueError):
    """Some instants wait for each other, so they cannot all have happened."""


class Replayer:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._order = _in_dependency_order(graph)
        # Going through an array's `data` is as quick as through a list, which would take ten times the memory.
        self._sources = graph.edges["source"][self._order].data
        self._targets = graph.edges["target"][self._order].data

    def times(self, durations: Durations) -> Times:
        times = [-math.inf] * len(self._graph.recorded_ns)
        times[ORIGIN] = 0.0
        for source, target, duration in zip(self._sources, self._targets, durations[self._order].data, strict=True):
            time = times[source] + duration
            if time > times[target]:
                times[target] = time
        return np.array(times)

    def path_to(self, instant: int, durations: Durations, times: Times) -> Integers:
        """The edges from the origin to an instant, each of which decides its target's time."""
        edges = self._graph.edges
        deciding = np.flatnonzero(times[edges["source"]] + durations == times[edges["target"]])
        deciding_edge = np.zeros(len(times), np.int64)
        deciding_edge[edges["target"][deciding]] = deciding
        edge_into = deciding_edge.data
        instant_before = edges["source"][deciding_edge].data
        path = []
        while instant != ORIGIN:
            path.append(edge_into[instant])
            instant = instant_before[instant]
        return np.array(path[::-1], np.int64)


def _in_dependency_order(graph: Graph) -> Integers:
    """The edges, so that all those into an instant come before any that leaves it."""
    sources = graph.edges["source"]
    count = len(graph.recorded_ns)
    by_source = np.argsort(sources, kind="stable")
    first_edge = np.searchsorted(sources[by_source], np.arange(count + 1)).data
    targets = graph.edges["target"][by_source].data
    unmet = np.bincount(graph.edges["target"], minlength=count).tolist()
    reached = [ORIGIN]
    for instant in reached:  # It grows as we go.
        for target in targets[first_edge[instant] : first_edge[instant + 1]]:
            unmet[target] -= 1
            if not unmet[target]:
                reached.append(target)
    if len(reached) < count:
        raise CycleError
    position = np.empty(count, np.int64)
    position[reached] = np.arange(count)
    return np.argsort(position[sources], kind="stable")
