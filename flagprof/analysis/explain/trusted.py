"""Replay a job, and say why not where the replay cannot be trusted."""

from __future__ import annotations

from dataclasses import dataclass

from flagprof.analysis.explain import job_graph
from flagprof.analysis.explain.critical_path import CriticalPath
from flagprof.analysis.explain.graph import Role
from flagprof.analysis.explain.job_graph import JobGraph
from flagprof.analysis.explain.pricing import Pricer
from flagprof.analysis.explain.replay import CycleError
from flagprof.analysis.explain.subject import Subject
from flagprof.model.categories import Rules
from flagprof.model.workers import Workers

MOST_MISS = 0.1
"""As a share of the measured step."""
MOST_UNEXPLAINED = 0.5
"""The share of the critical path that may be delays with no recorded cause, which a replay can only copy."""


class UntrustedError(Exception):
    """The reason is in whole sentences."""

    def __init__(self, reason: str, replayed_ns: int | None = None) -> None:
        super().__init__(reason)
        self.replayed_ns = replayed_ns


@dataclass
class Replay:
    model: JobGraph
    pricer: Pricer
    path: CriticalPath


def replay(subject: Subject, rules: Rules, workers: Workers) -> Replay:
    """Raises UntrustedError."""
    if subject.obstacle:
        raise UntrustedError(subject.obstacle)
    model = job_graph.build(subject.job, subject.sample, subject.steps, rules, workers)
    if len(model.steps) < len(subject.steps) * len(subject.sample.ranks):
        raise UntrustedError("The traces of some steps are gone, and a replay needs their events. Record again.")
    try:
        pricer = Pricer(model)
    except CycleError:
        raise UntrustedError(
            "By their recorded order, some events would wait for each other. Try one rank, with --rank."
        ) from None
    miss = abs(pricer.wall_ns / subject.wall_ns - 1)
    if miss > MOST_MISS:
        reason = f"The replay misses the measured step by {miss:.0%}. Try other steps with --step, or one --rank."
        if not subject.sample.is_whole:
            reason += " The ranks that were replayed may have waited for those that were not."
        raise UntrustedError(reason, round(pricer.wall_ns))
    path = CriticalPath(pricer)
    unexplained = path.share_of(Role.UNEXPLAINED)
    if unexplained > MOST_UNEXPLAINED:
        reason = (
            f"The replay cannot account for {unexplained:.0%} of the step: work was ready and did not start, or a wait "
            "outlasted its work. Another process may be using the GPU. Record again with the GPU to itself."
        )
        raise UntrustedError(reason, round(pricer.wall_ns * (1 - unexplained)))
    return Replay(model, pricer, path)
