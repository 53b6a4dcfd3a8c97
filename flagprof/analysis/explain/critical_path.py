"""The chain of work and waits that decides how long the steps take."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from flagprof.analysis.explain.graph import Edges, Graph, Role
from flagprof.analysis.explain.pricing import Pricer
from flagprof.model.categories import COMMUNICATION, COPIES
from flagprof.model.events import NONE, Integers
from flagprof.model.host_time import HostCause
from flagprof.model.intervals import IntervalSet

UNKNOWN = HostCause.UNKNOWN.value
_LATENCY = "latency"
_PART_OF_ROLE: dict[Role, str] = {
    Role.ORDER: _LATENCY,
    Role.PARTNER: _LATENCY,
    Role.AWAITED: _LATENCY,
    Role.LATE_START: "late_start",
    Role.UNEXPLAINED: UNKNOWN,
    Role.COPY: COPIES,
    Role.TRANSFER: COMMUNICATION,
    Role.UNMATCHED: COMMUNICATION,
    Role.BLOCKING: HostCause.SYNC.value,
    **{Role[cause.name]: cause.value for cause in HostCause},
}


@dataclass
class Part:
    part: str
    time_ns: int


def parts_of(graph: Graph, edges: Edges) -> tuple[list[str], Integers]:
    """The names of parts, and for each edge an index into them. Work goes by its category, and the rest by its role."""
    names = [*graph.texts, *(_PART_OF_ROLE.get(role, UNKNOWN) for role in Role)]
    return names, np.where(edges["category"] != NONE, edges["category"], len(graph.texts) + edges["role"] - 1)


class CriticalPath:
    """It leads back from the end of each window of one rank, and crosses to whichever rank is waited for."""

    def __init__(self, pricer: Pricer) -> None:
        self._graph = graph = pricer.graph
        times = pricer.times
        steps = pricer.steps[pricer.steps["rank"] == _most_usual_rank(pricer)]
        paths = []
        inside_ns = []
        for window in np.split(steps, np.flatnonzero(~steps["follows"])[1:]):
            path = graph.edges[pricer.replayer.path_to(int(window["end"][-1]), graph.durations, times)]
            walls = IntervalSet(times[window["start"]].astype(np.int64), times[window["end"]].astype(np.int64))
            # Where the two clocks make an edge negative, the path takes that time back from the next one.
            reached_ns = np.maximum.accumulate(np.append(0, times[path["target"]])).astype(np.int64)
            paths.append(path)
            inside_ns.append(walls.between(reached_ns[:-1], reached_ns[1:]))
        self.edges: Edges = np.concatenate(paths)
        self._inside_ns: Integers = np.concatenate(inside_ns)

    @property
    def timed_edges(self) -> Edges:
        """Those that stand for a stretch of one rank's time."""
        edges = self.edges
        result: Edges = edges[(edges["duration_ns"] > 0) & ~np.isin(edges["role"], (Role.LATE_START, Role.ORDER))]
        return result

    def share_of(self, *roles: Role) -> float:
        return float(self._inside_ns[np.isin(self.edges["role"], roles)].sum() / max(self._inside_ns.sum(), 1))

    def parts(self, wall_ns: int) -> list[Part]:
        """The largest first. They are scaled to add up to the measured step."""
        names, indexes = parts_of(self._graph, self.edges)
        times_ns = np.bincount(indexes, self._inside_ns)
        by_name: Counter[str] = Counter()
        for index in np.flatnonzero(times_ns).tolist():
            by_name[names[index]] += round(times_ns[index] * wall_ns / times_ns.sum())
        parts = [Part(name, time_ns) for name, time_ns in by_name.most_common() if time_ns] or [Part(UNKNOWN, 0)]
        parts[0].time_ns += wall_ns - by_name.total()
        return parts


def _most_usual_rank(pricer: Pricer) -> int:
    """The one whose steps are nearest to the mean of all."""
    ranks, position = np.unique(pricer.steps["rank"], return_inverse=True)
    walls_ns = pricer.times[pricer.steps["end"]] - pricer.times[pricer.steps["start"]]
    means_ns = np.bincount(position, walls_ns) / np.bincount(position)
    return int(ranks[np.abs(means_ns - pricer.wall_ns).argmin()])
