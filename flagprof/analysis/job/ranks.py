"""Which rank holds the others up, and why."""

from __future__ import annotations

from flagprof.analysis.job.captured import compare_peers
from flagprof.analysis.job.peers import Ranks, latest_ranks, peer_groups
from flagprof.analysis.job.standings import Comparison
from flagprof.analysis.job.watched import compare_watched, watched_ranks
from flagprof.errors import FlagprofError
from flagprof.model.summary import Run

__all__ = ["Comparison", "compare_ranks"]


def compare_ranks(run: Run) -> Comparison:
    """Compare each rank with its peers, over the captured steps and over those that were only watched."""
    result = Comparison()
    captured = latest_ranks(run, result.warnings)
    watched = watched_ranks(run)
    if len(captured) < 2:
        if len(watched) < 2:
            raise FlagprofError(_why_too_few_ranks(run, captured))
        result = compare_watched(watched)
        result.warnings.append("Only step times were recorded. To see inside the steps, use `flagprof trigger`.")
        return result

    for peers in peer_groups(captured):
        compare_peers(peers, result)
    result.unseen_ranks = _count_unseen(captured)
    result.uncompared_ranks = sorted(captured.keys() - {standing.rank for standing in result.ranks})
    if len(watched) > 1:
        _add_watched(result, compare_watched(watched))
    result.ranks.sort(key=lambda standing: standing.rank)
    result.stragglers.sort(key=lambda standing: -standing.late_ns)
    return result


def _why_too_few_ranks(run: Run, captured: Ranks) -> str:
    unnumbered = [rank for rank in run.ranks if rank.rank is None and rank.counted_steps]
    if len(unnumbered) > 1:
        return (
            f"{run.path} has steps of {len(unnumbered)} processes, but does not say which rank each is. "
            "Record one file for each rank, named like rank-0.json. `flagprof steps` shows the processes."
        )
    return (
        f"{run.path} has steps of {len(captured)} known rank(s), and comparing takes two. Set profile_ranks to more, "
        "or name the files like rank-0.json."
    )


def _count_unseen(captured: Ranks) -> int:
    world_size = max((rank.world_size for rank in captured.values() if rank.world_size is not None), default=0)
    return max(0, world_size - len(captured))


def _add_watched(result: Comparison, watched: Comparison) -> None:
    """A rank may be late in the many steps that were only watched, and on time in the few that were captured."""
    result.watched = watched.watched
    named = {standing.rank for standing in result.stragglers}
    result.stragglers += [standing for standing in watched.stragglers if standing.rank not in named]
    if watched.conclusive:
        result.conclusive = True
