"""The GPU waits for copies from or to the host."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from flagprof.analysis.explain.case import Case, NotChecked, Proposal
from flagprof.analysis.explain.graph import Role
from flagprof.model.events import NONE

_WITH_THE_HOST = re.compile(r"HtoD|DtoH|H2D|D2H|Host_?To_?Device|Device_?To_?Host", re.IGNORECASE)
_NO_DIRECTION = re.compile("(?:mem)?co?py", re.IGNORECASE)
_LEAST_BULK_NS = 100_000
"""A shorter one moves a few values. What that costs is its blocking call."""


def find(case: Case) -> Iterator[Proposal]:
    case.require_gpu()
    if any(step.copies is None for rank in case.job.ranks.values() for step in rank.counted_steps):
        raise NotChecked("copies were not recorded")
    graph = case.graph
    edges = graph.edges
    names = [name for name in graph.texts_in("name", graph.having(Role.COPY)) if _WITH_THE_HOST.search(name)]
    copying = graph.having(Role.COPY) & graph.labelled("name", *names) & (edges["duration_ns"] >= _LEAST_BULK_NS)
    if not copying.any():
        if any(_NO_DIRECTION.fullmatch(name) for name in graph.texts_in("name", graph.having(Role.COPY))):
            raise NotChecked("the directions of copies were not recorded")
        return
    call_of_rank = edges["rank"].astype(np.int64) << 32 | edges["call"]
    staging = graph.having(Role.BLOCKING) & np.isin(call_of_rank, call_of_rank[copying & (edges["call"] != NONE)])
    yield Proposal(
        case.without(copying | staging),
        evidence=(
            f"Copies between the host and the GPU take {case.time_per_step(copying)} a step, "
            f"most of all {case.longest('name', copying)}."
        ),
        fix="Pin the host's memory, and copy ahead on another stream with non_blocking=True.",
        ranks=case.ranks_with(copying),
    )
