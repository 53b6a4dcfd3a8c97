"""Some ranks are slower than those that do the same work."""

from __future__ import annotations

from collections.abc import Iterator

from flagprof.analysis.explain import levelling
from flagprof.analysis.explain.case import Case, Proposal, in_milliseconds
from flagprof.analysis.explain.graph import Role
from flagprof.analysis.job.standings import Cause
from flagprof.config.selection import abridged

_EVIDENCE = {
    Cause.COMPUTE: "the kernels there take longer",
    Cause.INPUT: "the data takes longer to load there",
    Cause.HOST: "the host is held up there",
}
_FIX = {
    Cause.COMPUTE: "Check that GPU's clocks, power, temperature and other users, or leave its node out.",
    Cause.INPUT: "Check the storage, the loader's workers and the share of the data there.",
    Cause.HOST: "Check that host's load and CPU binding, and for work that only this rank does, such as logging.",
}


def find(case: Case) -> Iterator[Proposal]:
    """Ranks with one cause are priced together, since mending one of two gains nothing."""
    comparison = case.require_comparison()
    stragglers = [each for each in comparison.stragglers if each.rank in case.job.ranks]
    late_ranks = [each.rank for each in stragglers]
    for cause in Cause:
        own = [each for each in stragglers if each.cause is cause]
        if not own:
            continue
        ranks = sorted(each.rank for each in own)
        models = case.replicas_of(ranks, but=late_ranks)
        late = in_milliseconds(max(each.late_ns for each in own))
        hosts = sorted({each.host for each in own if each.host})
        where = f"{comparison.noun}(s) {abridged(ranks)}" if len(ranks) > 1 else f"{comparison.noun} {ranks[0]}"
        if len(hosts) == 1:
            where += f" on {hosts[0]}"
        stages = {each.stage for each in own}
        if all(models.values()):
            durations = levelling.like_others(case.model, case.graph.durations, models)
        else:  # A whole stage is late on its host.
            pausing = case.graph.having(Role.INPUT, Role.GC, Role.HOST, Role.BETWEEN_STEPS)
            durations = case.without(pausing & case.graph.of_ranks(ranks))
        yield Proposal(
            durations,
            evidence=f"The others wait {late} a step for {where}: {_EVIDENCE[cause]}.",
            fix=_FIX[cause],
            ranks=ranks,
            stage=stages.pop() if len(stages) == 1 else None,
        )
