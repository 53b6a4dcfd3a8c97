"""Replicas have different amounts of work, so that all wait for the one with most."""

from __future__ import annotations

from collections.abc import Iterator

from flagprof.analysis.explain import levelling
from flagprof.analysis.explain.case import Case, Proposal, in_milliseconds
from flagprof.analysis.job.standings import Evidence
from flagprof.config.selection import abridged


def find(case: Case) -> Iterator[Proposal]:
    uneven = case.require_comparison().uneven_work
    if not uneven:
        return
    ranks = sorted({rank for each in uneven for rank in each.ranks})
    durations = case.graph.durations
    for group in case.peer_groups:
        if not group.keys().isdisjoint(ranks):
            durations = levelling.shared_evenly(case.model, durations, [[rank] for rank in group])
    fix = "Pack or sort sequences so that replicas get equal work."
    if any(each.evidence is Evidence.TOKENS for each in uneven):
        fix = case.fix(
            "Balance the experts' loads.", "see --moe-router-load-balancing-type and --moe-expert-capacity-factor."
        )
    late = in_milliseconds(max(each.late_ns for each in uneven))
    evidence = f"Work is uneven among replicas: the others wait {late} a step for rank(s) {abridged(ranks)}."
    yield Proposal(durations, evidence, fix, ranks)
