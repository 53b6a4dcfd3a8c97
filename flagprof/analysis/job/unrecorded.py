"""Say when the waiting leads to a rank that was not recorded."""

from __future__ import annotations

from statistics import fmean, median, median_low

from flagprof.analysis.job import lateness
from flagprof.analysis.job.job import Job
from flagprof.analysis.job.peers import Ranks
from flagprof.analysis.job.standings import UnrecordedSource
from flagprof.analysis.job.waiting import Sources


def find_unrecorded_source(job: Job, groups: list[Ranks], sources: Sources) -> UnrecordedSource | None:
    """It shows as a rank that spends longer than its peers do in collectives with such members, while they wait."""
    excess_ns = {rank: late_ns for peers in groups for rank, late_ns in _held_longer(job, peers).items()}
    candidates = {
        call.absent for step in job.matchings.values() for rank in excess_ns for call in step.calls.get(rank, [])
    }
    blame_ns = {absent: sources.absent[absent] for absent in candidates if absent and sources.absent[absent]}
    if not blame_ns:
        return None
    absent = max(sorted(blame_ns), key=blame_ns.__getitem__)
    seen_from = [
        rank
        for rank in sorted(excess_ns)
        if any(call.absent == absent for step in job.matchings.values() for call in step.calls.get(rank, []))
    ]
    return UnrecordedSource(list(absent), seen_from, max(excess_ns[rank] for rank in seen_from))


def _held_longer(job: Job, peers: Ranks) -> dict[int, float]:
    """The peers that steadily spend longer than the others in collectives with absent members, and by how much."""
    steps = [step.calls for step in job.matchings.values() if peers.keys() <= step.calls.keys()]
    if len(peers) < 2 or not steps:
        return {}
    wall_ns = median(step.wall_ns or step.host_ns for rank in peers.values() for step in rank.counted_steps)
    excess_ns: dict[int, list[int]] = {rank: [] for rank in peers}
    for calls in steps:
        held_ns = {rank: sum(call.undecided_ns for call in calls[rank] if call.absent) for rank in peers}
        usual_ns = median_low(held_ns.values())
        for rank in peers:
            excess_ns[rank].append(held_ns[rank] - usual_ns)
    return {rank: fmean(own) for rank, own in excess_ns.items() if lateness.is_steadily_late(own, wall_ns)}
