"""The critical path as stretches of time on each rank's own clock, for an exported timeline."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from flagprof.analysis.explain import trusted
from flagprof.analysis.explain.critical_path import parts_of
from flagprof.analysis.explain.subject import Subject
from flagprof.analysis.job.members import cycles_of
from flagprof.errors import FlagprofError
from flagprof.model.summary import Run, Source
from flagprof.model.workers import Workers

_MOST_KERNELS = 500_000
"""Otherwise an export holds few ranks in memory at a time, and a replay holds all."""
_JOINED_ACROSS_NS = 10_000


@dataclass
class Stretch:
    part: str
    start_ns: int
    end_ns: int


@dataclass
class Marking:
    stretches: dict[Source, list[Stretch]] = field(default_factory=dict)
    """In order, and without overlap."""
    steps: list[int] = field(default_factory=list)
    why_not: str | None = None


def mark(run: Run, workers: Workers) -> Marking:
    try:
        subject = Subject.of(run, _MOST_KERNELS, may_sample=False)
        if subject.size > _MOST_KERNELS:
            return Marking(why_not="There are too many kernels to replay. Choose fewer with --rank and --step.")
        replay = trusted.replay(subject, (), workers)
    except (FlagprofError, trusted.UntrustedError) as error:
        return Marking(why_not=str(error))

    graph = replay.model.graph
    edges = replay.path.timed_edges
    names, parts = parts_of(graph, edges)
    sources = {
        (number, step): cycle.source
        for number, rank in subject.job.ranks.items()
        for cycle in cycles_of(rank)
        for step in [each.step for each in cycle.steps] or subject.steps
    }
    stretches: defaultdict[Source, list[Stretch]] = defaultdict(list)
    rows = edges[["rank", "step", "duration_ns"]].tolist()
    ends_ns = graph.recorded_ns[edges["target"]].tolist()
    for (rank, step, duration_ns), part, end_ns in zip(rows, parts.tolist(), ends_ns, strict=True):
        _extend(stretches[sources[rank, step]], Stretch(names[part], end_ns - duration_ns, end_ns))
    return Marking(dict(stretches), list(subject.steps) if subject.has_steps else [])


def _extend(stretches: list[Stretch], new: Stretch) -> None:
    if not stretches:
        stretches.append(new)
        return
    last = stretches[-1]
    new.start_ns = max(new.start_ns, last.end_ns)
    if new.end_ns <= new.start_ns:
        return
    if new.part == last.part and new.start_ns - last.end_ns <= _JOINED_ACROSS_NS:
        last.end_ns = new.end_ns
    else:
        stretches.append(new)
