"""Which rank holds the others up, and why."""

from __future__ import annotations

from dataclasses import replace
from statistics import fmean

from flagprof.analysis.job import lateness
from flagprof.analysis.job.captured import compare_peers
from flagprof.analysis.job.job import Job
from flagprof.analysis.job.layout import layout_of, world_size_of
from flagprof.analysis.job.members import Ranks, latest_ranks, noun_for
from flagprof.analysis.job.moving import add_what_moves
from flagprof.analysis.job.peers import peer_groups
from flagprof.analysis.job.schedule import find_pipeline
from flagprof.analysis.job.shared_steps import whole_steps
from flagprof.analysis.job.stages import Stages
from flagprof.analysis.job.standings import Cause, Comparison
from flagprof.analysis.job.unrecorded import find_unrecorded_source
from flagprof.analysis.job.waiting import Sources
from flagprof.analysis.job.watched.compare import compare_watched, watched_ranks
from flagprof.config.selection import abridged, expand
from flagprof.errors import FlagprofError
from flagprof.model.groups import Kind
from flagprof.model.summary import Run

__all__ = ["Comparison", "compare_ranks"]

_FEWEST_STEPS = 2
"""One step cannot tell a straggler from chance."""


def compare_ranks(run: Run) -> Comparison:
    """Compare each rank with its peers, over the captured steps and over those that were only watched."""
    result = Comparison()
    captured = latest_ranks(run, result.warnings)
    watched = watched_ranks(run)
    if len(captured) < 2:
        if len(watched) < 2:
            raise FlagprofError(_why_too_few_ranks(run, captured))
        result = compare_watched(watched)
        result.layout = layout_of(watched, stages={})
        result.unseen_ranks = max(0, (world_size_of(watched) or 0) - len(watched))
        result.warnings.append("The steps were only watched. To see all that is in them, use `flagprof trigger`.")
        return result

    result.noun = noun_for(captured)
    _compare_captured(Job.of(captured), result)
    if len(watched) > 1:
        _add_watched(result, compare_watched(watched))
    result.ranks.sort(key=lambda standing: standing.rank)
    result.stragglers.sort(key=lambda standing: -standing.late_ns)
    return result


def _compare_captured(job: Job, result: Comparison) -> None:
    result.warnings += job.warnings
    result.left_out_ranks = job.strangers
    result.has_mismatches = job.has_mismatches
    result.layout = layout_of(list(job.ranks.values()), job.stages)
    result.unseen_ranks = max(0, (world_size_of(job.ranks.values()) or 0) - len(job.ranks))
    recorded = set(job.ranks)
    job = _without_damaged_ranks(job, result.warnings)
    groups = peer_groups(job.ranks, job.stages)
    compare_peers(groups, job, result)
    result.uncompared_ranks = sorted(recorded - {standing.rank for standing in result.ranks})
    add_what_moves(groups, bool(job.stages), result)

    sources = Sources()
    for matching in job.matchings.values():
        sources.add(matching.table, job.stages)
    for standing in result.ranks:
        if not standing.is_bound:  # Or it would have the blame of the rank that it waited for unseen.
            standing.blame_share = sources.share_of(standing.rank)
    if not result.names_a_cause:
        result.unrecorded_source = find_unrecorded_source(job, sources)
    if job.stages:
        _add_stages(job, result)


def _without_damaged_ranks(job: Job, warnings: list[str]) -> Job:
    """Peers are compared in the steps that all of them have, so one with too few would cost the others their answer."""
    counts = {number: len(whole_steps(rank)) for number, rank in job.ranks.items()}
    needed = min(_FEWEST_STEPS, max(counts.values()))
    damaged = {number for number, count in counts.items() if count < needed}
    if not damaged:
        return job
    warnings.append(f"Rank(s) {abridged(damaged)} have too few steps that are whole, and are not compared.")
    return replace(
        job,
        ranks={number: rank for number, rank in job.ranks.items() if number not in damaged},
        stages={number: stage for number, stage in job.stages.items() if number not in damaged},
    )


def _add_stages(job: Job, result: Comparison) -> None:
    stages = Stages(job)
    result.stages = stages.rows()
    if result.layout and (stage_count := result.layout[Kind.PIPELINE]):
        result.pipeline = find_pipeline(job, stage_count)
    if result.stages and all(row.bubble_ns is None for row in result.stages):
        result.warnings.append(f"The bubble is not known, since no message names its peer. {job.how_to_record()}")
    if not stages.can_be_compared:
        return
    result.conclusive = True
    waited_for = None if result.names_a_cause else stages.waited_for()
    late_ranks = {each.rank for each in result.stragglers}
    result.slow_stage = stages.with_most_compute(late_ranks)
    for row in result.stages:
        if row.stage in (waited_for, result.slow_stage):
            row.late_ns = max(fmean(stages.late_ns(row.stage)), 0)
    if waited_for is None or result.slow_stage is not None:
        return
    if cause := stages.holdup_of(waited_for):
        _blame_whole_stage(waited_for, stages.late_ns(waited_for), cause, result)
    elif stages.has_more_work(waited_for):
        result.slow_stage = waited_for


def _blame_whole_stage(stage: int, late_ns: list[float], cause: Cause, result: Comparison) -> None:
    """Its ranks are late together, so none of them stands out among its peers."""
    for standing in result.ranks:
        if standing.stage == stage:
            standing.cause = cause
            standing.late_ns = fmean(late_ns)
            standing.late_steps = lateness.count_late_steps(late_ns, standing.wall_ns)
            result.stragglers.append(standing)


def _why_too_few_ranks(run: Run, captured: Ranks) -> str:
    if run.ranks and all(rank.summary_only for rank in run.ranks):
        return (
            f"{run.path} holds totals with no steps, which cannot show who waits for whom. Give the traces themselves, "
            "such as nsys's reports or their SQLite exports. `flagprof kernels` reads totals."
        )
    if run.run_id and len({rank.rank for rank in run.ranks}) == 1:
        return f"{run.path} holds only one rank, and comparing takes two. Set profile_ranks to more."
    unnumbered = [rank for rank in run.ranks if rank.rank is None and rank.counted_steps]
    if len(unnumbered) > 1:
        return (
            f"{run.path} has steps in {len(unnumbered)} traces, but does not say which rank each is. "
            "Name the files like rank-0.json."
        )
    return (
        f"{run.path} has steps of {len(captured)} known rank(s), and comparing takes two. Set profile_ranks to more, "
        "or name the files like rank-0.json."
    )


def _add_watched(result: Comparison, watched: Comparison) -> None:
    """A rank may be late in the many steps that were only watched, and on time in the few that were captured."""
    result.watched = watched.watched
    named = {standing.rank: standing for standing in result.stragglers}
    teams = {standing.among for standing in watched.stragglers if standing.among}
    told_apart = {among for among in teams if not named.keys().isdisjoint(expand(among))}
    for standing in watched.stragglers:
        if standing.rank in named:
            named[standing.rank].since_step = standing.since_step
            named[standing.rank].until_step = standing.until_step
        elif standing.among not in told_apart:
            result.stragglers.append(standing)
    if watched.stragglers:
        result.conclusive = True
