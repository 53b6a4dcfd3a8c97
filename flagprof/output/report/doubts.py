"""The doubts that change how an answer is read. They stand beside its headline."""

from __future__ import annotations

from flagprof.analysis.diff.compare import Diff
from flagprof.analysis.diff.context import comparability
from flagprof.analysis.diff.pairing import check_one_job
from flagprof.analysis.job.shared_steps import shows_loss
from flagprof.model.summary import Rank
from flagprof.model.verdicts import Completeness
from flagprof.output.explain import unexplained_sentence
from flagprof.output.report.lines import at_most
from flagprof.output.report.side import Side
from flagprof.output.steps import list_ranks, warnings
from flagprof.output.text import named

_MOST_DOUBTS = 8
_MOST_WARNINGS = 2
"""Of those that reading gave. The section on trust has the others."""
_LOSS = "Counts and kernel times may be too low, and idle time too high."


def of_run(side: Side) -> list[str]:
    doubts = [*_on_completeness(side), *_on_stalls(side), *_on_what_is_left_out(side), *check_one_job(side.run)]
    devices = dict.fromkeys(rank.device for rank in side.run.ranks if rank.device)
    if len(devices) > 1:
        doubts.append(f"The ranks ran on different devices: {', '.join(devices)}.")
    if result := side.inside.explanation:
        doubts += result.warnings
        if unexplained := unexplained_sentence(result):
            doubts.append(f"The step was replayed, but {unexplained}")
    doubts += warnings(side.run)[:_MOST_WARNINGS]
    return at_most(_MOST_DOUBTS, doubts, "flagprof explain")


def of_diff(result: Diff, sides: list[Side]) -> list[str]:
    """Every warning of a diff is a doubt. Those on loss and on what was compared come first."""
    on_loss = [line for line in result.warnings if line.startswith(("The base side is", "The new side is"))]
    if result.lossy_sides:
        on_loss.append(f"On a lossy side: {_LOSS}")
    stalls = [f"In {side.title}: {line}" for side in sides for line in _on_stalls(side)]
    doubts = dict.fromkeys([*on_loss, *stalls, *comparability(result.differences), *result.warnings])
    return at_most(_MOST_DOUBTS, list(doubts), "flagprof diff")


def _on_completeness(side: Side) -> list[str]:
    caveats = [caveat for rank in side.run.ranks for caveat in rank.all_caveats] + side.run.absences
    if not caveats:
        return []
    reason = max(caveats, key=lambda caveat: caveat.level).reason
    if side.completeness is Completeness.UNKNOWN:
        return [f"It is unknown whether the recording is complete: {reason}."]
    if side.run.absences and len(caveats) == 1:
        return [f"The recording is lossy: {reason}. These figures are of the ranks that are there."]
    return [f"The recording is lossy: {reason}. {_LOSS}"]


def _on_what_is_left_out(side: Side) -> list[str]:
    """Ranks that were only watched were never meant to have counts."""
    doubts = []
    lost = [rank for rank in side.run.ranks if rank.kernels is None and not _is_only_watched(rank)]
    if lost and any(rank.kernels is not None for rank in side.run.ranks):
        doubts.append(f"There are no counts of {list_ranks(lost)}. These figures are of the others.")
    if undrawn := [rank for rank in side.undrawn if rank.kernels is not None]:
        doubts.append(f"The findings and the timeline leave out {list_ranks(undrawn)}.")
    return doubts


def _is_only_watched(rank: Rank) -> bool:
    return bool(rank.steps) and not rank.captured_steps and not shows_loss(rank.caveats)


def _on_stalls(side: Side) -> list[str]:
    stalled = [rank.rank for rank in side.run.ranks if rank.is_stalled and rank.rank is not None]
    if not stalled:
        return []
    return [f"The job is stalled, or was as it ended, on {named(stalled)}. `flagprof status` says who holds it."]
