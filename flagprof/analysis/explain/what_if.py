"""Changes that the user asks the price of, each written as WHAT=HOW."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from flagprof.analysis.explain import levelling
from flagprof.analysis.explain.case import Case
from flagprof.analysis.explain.critical_path import parts_of
from flagprof.analysis.explain.graph import COMMUNICATING, ON_HOST, Durations, Role
from flagprof.analysis.explain.subject import Spans, ranks_in
from flagprof.config.selection import Ranks, abridged
from flagprof.errors import FlagprofError
from flagprof.model.categories import COMMUNICATION
from flagprof.model.events import Mask

_FORMS = "gemm=2, kernels=2, kernel:PATTERN=2, communication=free, host=free, rank:3=replicas or stages=even"
_KERNEL = "kernel:"
_RANK = "rank:"
_WIDE_PARTS = {"kernels": (Role.COMPUTE,), COMMUNICATION: COMMUNICATING, "host": (*ON_HOST, Role.BLOCKING)}
_FIXED = (Role.ORDER, Role.PARTNER, Role.AWAITED, Role.LATE_START)
"""These are no work that could be made faster."""


@dataclass
class Change:
    text: str
    apply: Callable[[Case, Durations], Durations]
    """Raises FlagprofError where the job has nothing that it could change."""
    ranks: Spans = ()
    """Those that it names."""


def parse(text: str) -> Change:
    what, equals, how = (each.strip() for each in text.rpartition("="))
    if not equals or not what:
        raise FlagprofError(f"--what-if {text!r} is not of the form WHAT=HOW. Write it like {_FORMS}.")
    if (what.lower(), how.lower()) == ("stages", "even"):
        return Change(text, _even_stages)
    if what.lower().startswith(_RANK) and how.lower() == "replicas":
        spans = Ranks.spans_of(what[len(_RANK) :], "rank")
        return Change(text, partial(_like_replicas, spans), spans)
    if what.lower().startswith((_RANK, "stages")):
        raise FlagprofError(f"--what-if {text!r} is not known. Write rank:3=replicas, or stages=even.")
    choose = partial(_of_part, what)
    if what.lower().startswith(_KERNEL):
        choose = partial(_of_kernels, _pattern(what[len(_KERNEL) :]))
    return Change(text, partial(_faster, choose, _factor(how)))


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.IGNORECASE)
    except re.error as error:
        raise FlagprofError(
            f"--what-if: {text!r} is no regular expression: {error}. Put \\ before a bracket."
        ) from None


def _factor(how: str) -> float:
    if how.lower() == "free":
        return math.inf
    if re.fullmatch(r"\d*\.?\d+x?", how, re.IGNORECASE) and (factor := float(how.rstrip("xX"))) > 0:
        return factor
    raise FlagprofError(f"--what-if: {how!r} is no factor. Give how many times as fast, as in 2 or 1.5, or free.")


def _faster(choose: Callable[[Case], Mask], factor: float, case: Case, durations: Durations) -> Durations:
    return np.where(choose(case), durations / factor, durations)


def _of_part(name: str, case: Case) -> Mask:
    graph = case.graph
    if name.lower() == "host" and case.has_gpu and not case.model.sees_launches:
        raise FlagprofError("--what-if host needs the host's calls, which this trace lacks. Record them too.")
    if name.lower() in _WIDE_PARTS:
        return graph.having(*_WIDE_PARTS[name.lower()])
    names, indexes = parts_of(graph, graph.edges)
    can_change = ~graph.having(*_FIXED)
    present = np.unique(indexes[can_change]).tolist()
    if chosen := [index for index in present if names[index].lower() == name.lower()]:
        return can_change & np.isin(indexes, chosen)
    known = ", ".join(sorted({*_WIDE_PARTS, *(names[index] for index in present)}))
    raise FlagprofError(
        f"--what-if: these steps have no part {name!r}. They have: {known}. For names, write kernel:{name}."
    )


def _of_kernels(pattern: re.Pattern[str], case: Case) -> Mask:
    graph = case.graph
    work = graph.having(Role.COMPUTE, Role.COPY, *COMMUNICATING)
    names = [name for name in graph.texts_in("name", work) if pattern.search(name)]
    if not names:
        raise FlagprofError(f"--what-if: no kernel matches {pattern.pattern!r}. `flagprof kernels` lists them.")
    return work & graph.labelled("name", *names)


def _like_replicas(spans: Spans, case: Case, durations: Durations) -> Durations:
    present = list(case.job.ranks)
    for low, high in spans:
        if not any(low <= rank <= high for rank in present):
            raise FlagprofError(f"--what-if: rank {low} is not here. The ranks are: {abridged(present)}.")
    ranks = ranks_in(spans, present)
    models = case.replicas_of(ranks, but=ranks)
    if alone := [rank for rank, others in models.items() if not others]:
        raise FlagprofError(
            f"--what-if: rank {alone[0]} has no other replica here. Record one that does the same work."
        )
    return levelling.like_others(case.model, durations, models)


def _even_stages(case: Case, durations: Durations) -> Durations:
    teams = levelling.stage_teams(case.job)
    if len(teams) < 2:
        raise FlagprofError("--what-if stages=even needs two stages of a pipeline. Record a rank of each stage.")
    return levelling.shared_evenly(case.model, durations, teams)
