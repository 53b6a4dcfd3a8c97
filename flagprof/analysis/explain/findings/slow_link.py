"""One group, or one pair of hosts, moves its data more slowly than its like."""

from __future__ import annotations

from collections.abc import Iterator

from flagprof.analysis.explain.case import Case, NotChecked, Proposal
from flagprof.analysis.explain.graph import Role
from flagprof.config.selection import abridged


def find(case: Case) -> Iterator[Proposal]:
    if case.comparison is None:
        raise NotChecked("only one rank was read")
    if not case.job.has_groups:
        raise NotChecked("no collective names its group")
    graph = case.graph
    for link in case.slow_links:
        replayed = [rank for rank in link.ranks if case.sample.has(rank)]
        if not replayed:
            continue
        slow = graph.having(Role.TRANSFER) & graph.labelled("group", link.kind) & graph.of_ranks(link.ranks)
        durations = graph.durations
        # A stage's messages to its other neighbour are among these, so only the link's own loss is taken off.
        lost_ns = link.lost_ns * case.step_count * len(replayed)
        durations[slow] *= max(1 - lost_ns / max(durations[slow].sum(), 1), 1 / link.times_slower)
        hosts = f" on {' and '.join(link.hosts)}" if 0 < len(link.hosts) <= 2 else ""
        yield Proposal(
            durations,
            evidence=(
                f"The {link.kind} transfers of ranks {abridged(link.ranks)}{hosts} take "
                f"{link.times_slower:.1f} times as long as their like."
            ),
            fix="Test that link with nccl-tests, and check its adapters, its cables and where its ranks are placed.",
            ranks=link.ranks,
        )
