"""Measure a run's steps, replay them, and put a price on each thing that could be mended."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import numpy as np

from flagprof.analysis.explain import findings, mfu, trusted
from flagprof.analysis.explain.case import Case, NotChecked
from flagprof.analysis.explain.critical_path import UNKNOWN, Part
from flagprof.analysis.explain.explanation import Explanation, Finding, StandIn, Unchecked, WhatIf
from flagprof.analysis.explain.graph import Durations, Graph, Role
from flagprof.analysis.explain.pricing import Pricer
from flagprof.analysis.explain.profiler_cost import ProfilerCost
from flagprof.analysis.explain.sample import Sample
from flagprof.analysis.explain.subject import Subject
from flagprof.analysis.explain.what_if import Change
from flagprof.model.categories import Rules
from flagprof.model.events import Integers
from flagprof.model.summary import Run
from flagprof.model.workers import InThisProcess, Workers

LEAST_SHARE = 0.03
"""Of a step, for a finding to be worth a look. Two healthy runs differ by about this much."""
LEAST_MINOR_SHARE = 0.005


@dataclass
class Question:
    rules: Rules = ()
    changes: Sequence[Change] = ()
    flops: float | None = None
    device: str | None = None
    peak_tflops: float | None = None
    workers: Workers = field(default_factory=InThisProcess)


class Eased(NamedTuple):
    """The edges that a fix would shorten, and by how much each."""

    edges: Integers
    by_ns: Durations

    @classmethod
    def of(cls, graph: Graph, durations: Durations) -> Eased:
        by_ns = graph.edges["duration_ns"] - np.maximum(durations, 0)
        edges = np.flatnonzero(by_ns > 0)
        return cls(edges, by_ns[edges])


@dataclass
class Study:
    """An explanation, with what it was worked out from."""

    explanation: Explanation
    replay: trusted.Replay | None = None
    eased: list[Eased] = field(default_factory=list)
    """For each of the findings."""


def explain(run: Run, question: Question) -> Explanation:
    return study(Subject.of(run, asked=[change.ranks for change in question.changes]), question).explanation


def study(subject: Subject, question: Question) -> Study:
    result = _measured(subject, question)
    try:
        replay = trusted.replay(subject, question.rules, question.workers)
    except trusted.UntrustedError as error:
        result.why_no_gains = str(error)
        result.replayed_ns = error.replayed_ns
        result.not_checked = [Unchecked(kind, "there is no replay") for kind in findings.FINDERS]
        result.what_if = [WhatIf([change.text], None) for change in question.changes]
        return Study(result)

    result.replayed_ns = round(replay.pricer.wall_ns)
    result.unexplained_ns = round(replay.path.share_of(Role.UNEXPLAINED) * result.wall_ns)
    result.critical_path = replay.path.parts(result.wall_ns)
    result.dependencies = {basis.name.lower(): count for basis, count in replay.model.bases.items() if count}
    if subject.unseen_ranks:
        where = "not here" if len(subject.run.ranks) == len(subject.job.ranks) else "not replayed"
        result.warnings.append(f"{subject.unseen_ranks} rank(s) of the job are {where}, and may limit the gains.")
    case = Case(subject, replay.model)
    result.what_if = _price_changes(case, replay.pricer, question.changes)
    eased = _add_findings(result, case, replay.pricer)
    return Study(result, replay, eased)


def _measured(subject: Subject, question: Question) -> Explanation:
    wall_ns = subject.wall_ns
    ranks = list(subject.job.ranks.values())
    period_ns = wall_ns + (subject.between_ns or 0)
    utilisation = mfu.utilisation(ranks, period_ns, question.flops, question.device, question.peak_tflops)
    idle = subject.idle
    return Explanation(
        wall_ns=wall_ns,
        between_ns=subject.between_ns,
        mfu=utilisation.mfu,
        utilisation=utilisation,
        ranks=sorted(subject.job.ranks),
        steps=list(subject.steps) if subject.has_steps else [],
        parts=[Part(*each) for each in subject.parts.items()],
        idle=None if idle is None else [Part(*each) for each in idle.items()],
        critical_path=[Part(UNKNOWN, wall_ns)],
        sample=None if subject.sample.is_whole else _stand_ins(subject.sample),
        warnings=subject.warnings,
    )


def _stand_ins(sample: Sample) -> list[StandIn]:
    standouts = set(sample.standouts)
    return [StandIn(rank, sorted(sample.stands_for[rank]), rank in standouts) for rank in sorted(sample.ranks)]


def _price_changes(case: Case, pricer: Pricer, changes: Sequence[Change]) -> list[WhatIf]:
    """Each by itself, and then all together."""
    sets = [[change] for change in changes] + ([list(changes)] if len(changes) > 1 else [])
    priced = []
    for chosen in sets:
        durations = reduce(lambda so_far, change: change.apply(case, so_far), chosen, case.graph.durations)
        priced.append(WhatIf([change.text for change in chosen], round(pricer.gain_ns(durations))))
    return priced


def _add_findings(result: Explanation, case: Case, pricer: Pricer) -> list[Eased]:
    """Returns `Study.eased`."""
    cost = ProfilerCost.of(pricer, case.job.ranks) if case.has_gpu else None
    result.profiler_ns = cost.slowed_ns if cost else None
    found = []
    for kind, find in findings.FINDERS.items():
        try:
            for each in find(case):
                gain_ns = round(pricer.gain_ns(each.durations))
                if gain_ns < LEAST_MINOR_SHARE * pricer.period_ns:
                    continue
                finding = Finding(kind, gain_ns, each.ranks, each.stage, each.evidence, each.fix, each.is_bound)
                if cost and kind in findings.ON_HOST:
                    finding.profiler_ns = cost.part_of(gain_ns, each.durations)
                found.append((finding, Eased.of(case.graph, each.durations)))
        except NotChecked as reason:
            result.not_checked.append(Unchecked(kind, str(reason)))
    found.sort(key=lambda pair: -pair[0].gain_ns)
    result.findings = [each for each, _ in found if each.gain_ns >= LEAST_SHARE * pricer.period_ns]
    result.minor_findings = [each for each, _ in found[len(result.findings) :]]
    return [eased for _, eased in found[: len(result.findings)]]
