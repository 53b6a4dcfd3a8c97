"""A job's steps as instants, and the dependencies between them.

An edge says that its target comes no sooner than its duration after its source. So each instant of a replay follows
from the durations alone, and only the start of each rank's window is taken from a clock.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flagprof.model.events import NONE, Integers, Mask, Strings

Edges = NDArray[Any]
"""A structured array of EDGE."""
Durations = NDArray[np.float64]
"""One for each edge, in nanoseconds."""

DROPPED = -np.inf
"""The duration of a dependency that a replay leaves out."""
ORIGIN = 0
"""The instant from which all others count."""


class Role(IntEnum):
    """What an edge stands for."""

    ORDER = auto()
    """One thing follows another, after at most the microseconds that it takes to start."""
    LATE_START = auto()
    """From the origin to the start of a rank's window."""
    UNEXPLAINED = auto()
    """A delay for which the trace shows no reason."""
    COMPUTE = auto()
    """A kernel, or with no GPU an operator."""
    COPY = auto()
    TRANSFER = auto()
    """A collective, from when its last member has come."""
    UNMATCHED = auto()
    """The same where members were not recorded, so that it may be waiting too."""
    PARTNER = auto()
    """A collective needs its other members."""
    AWAITED = auto()
    """A blocking call needs work on the GPU."""
    BLOCKING = auto()
    """A blocking call's own time."""
    # The host, by `HostCause`:
    GC = auto()
    INPUT = auto()
    BETWEEN_STEPS = auto()
    HOST = auto()
    SYNC = auto()
    LAUNCH = auto()
    UNKNOWN = auto()


ON_HOST = (Role.GC, Role.INPUT, Role.BETWEEN_STEPS, Role.HOST, Role.SYNC, Role.LAUNCH, Role.UNKNOWN)
COMMUNICATING = (Role.TRANSFER, Role.UNMATCHED)

EDGE = np.dtype(
    [
        ("source", "i4"),
        ("target", "i4"),
        ("duration_ns", "i8"),
        ("role", "i4"),
        ("rank", "i4"),
        ("step", "i8"),  # The step's number. What lies between two steps counts for the later.
        # These index `Graph.texts`, or are NONE.
        ("name", "i4"),  # A kernel's name, a blocking call's place, or what the host paused in.
        ("group", "i4"),  # The kind of a collective's group.
        ("category", "i4"),
        ("operator", "i4"),  # The one that launched a kernel,
        ("shapes", "i4"),  # and its inputs.
        ("call", "i4"),  # A blocking call's row in its trace. A copy has that of the call that waits for it.
        ("is_between_steps", "?"),  # Set for the host's own time only.
        ("closes_step", "?"),  # Whether a blocking call comes after its step's last kernel, or between steps.
    ]
)
_TEXTS = ("name", "group", "category", "operator", "shapes")
_LABELS = dict.fromkeys((*_TEXTS, "call"), NONE)


@dataclass
class Graph:
    edges: Edges
    recorded_ns: Integers
    """For each instant, its time on its own rank's clock."""
    texts: list[str]

    @property
    def durations(self) -> Durations:
        """As recorded, and a copy that may be changed."""
        return self.edges["duration_ns"].astype(np.float64)

    def having(self, *roles: Role) -> Mask:
        """Which edges have one of the roles."""
        is_chosen = np.zeros(len(Role) + 1, bool)
        is_chosen[list(roles)] = True
        result: Mask = is_chosen[self.edges["role"]]
        return result

    def launching(self, work: Mask) -> Mask:
        """The host's edges that lead up to the launches of this work."""
        into_work = self.having(Role.ORDER) & np.isin(self.edges["target"], self.edges["source"][work])
        return self.having(Role.LAUNCH) & np.isin(self.edges["target"], self.edges["source"][into_work])

    def of_ranks(self, ranks: ArrayLike) -> Mask:
        return np.isin(self.edges["rank"], ranks)

    def labelled(self, column: str, *texts: str) -> Mask:
        """Which edges have one of the texts in a column."""
        return np.isin(self.edges[column], [index for index, text in enumerate(self.texts) if text in texts])

    def texts_in(self, column: str, chosen: Mask) -> list[str]:
        """The distinct texts that the chosen edges have in a column."""
        return [self.texts[index] for index in np.unique(self.edges[column][chosen]).tolist() if index != NONE]


class GraphBuilder:
    def __init__(self) -> None:
        self.texts = Strings()
        self._edges: list[Edges] = [np.zeros(0, EDGE)]
        self._recorded_ns = [np.zeros(1, np.int64)]
        self._count = ORIGIN + 1

    def instants(self, recorded_ns: ArrayLike) -> Integers:
        """Add an instant for each of the times, and give their numbers."""
        times = np.asarray(recorded_ns, np.int64)
        self._recorded_ns.append(times)
        self._count += len(times)
        return np.arange(self._count - len(times), self._count)

    def connect(self, sources: ArrayLike, targets: ArrayLike, **columns: ArrayLike) -> None:
        """Add an edge to each of the targets. Every other argument is one value for all, or one for each."""
        edges = np.zeros(np.size(targets), EDGE)
        for name, values in {**_LABELS, **columns, "source": sources, "target": targets}.items():
            edges[name] = values
        self._edges.append(edges)

    def indexes(self, strings: list[str], indexes: Integers) -> Integers:
        """From indexes into a trace's strings to those into the graph's texts. NONE stays."""
        distinct, position = np.unique(indexes, return_inverse=True)
        own = [NONE if index == NONE else self.texts[strings[index]] for index in distinct.tolist()]
        result: Integers = np.array(own, np.int64)[position]
        return result

    def absorb(self, graph: Graph) -> int:
        """Take over a graph with the same origin. Returns what is added to the numbers of its other instants."""
        shift = self._count - (ORIGIN + 1)
        self.instants(graph.recorded_ns[ORIGIN + 1 :])
        edges = graph.edges
        for column in ("source", "target"):
            edges[column] += np.where(edges[column] == ORIGIN, 0, shift)
        indexes = np.array([*(self.texts[text] for text in graph.texts), NONE])  # NONE takes the last.
        for column in _TEXTS:
            edges[column] = indexes[edges[column]]
        self._edges.append(edges)
        return shift

    def finish(self) -> Graph:
        return Graph(np.concatenate(self._edges), np.concatenate(self._recorded_ns), list(self.texts))
