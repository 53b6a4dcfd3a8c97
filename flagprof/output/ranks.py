"""`flagprof ranks` for a terminal."""

from __future__ import annotations

from flagprof.analysis.job.standings import Cause, Comparison, Standing
from flagprof.config.selection import compact
from flagprof.output.text import Page, Style, first, milliseconds

_CAUSES = {
    Cause.COMPUTE: "its kernels take longer",
    Cause.INPUT: "it waits for its input",
    Cause.HOST: "it is held up on the host",
}
_HEADER = ["rank", "late ms", "late in", "wall ms", "compute ms", "input ms", "waiting ms", "transfer ms", "peers"]


def show_ranks(page: Page, result: Comparison, top: int) -> None:
    for line in first(sentences(result), top):
        page.line(line, _style_of_answer(result))
    if not result.ranks and not result.watched:
        return
    _show_standings(page, result.ranks or result.watched, top)
    if result.ranks and result.watched and result.watched != result.ranks:
        page.line("In the steps that were only watched:")
        _show_standings(page, result.watched, top)
    page.line("The rank that the others wait for is the one that waits least.", Style.DIM)


def sentences(result: Comparison) -> list[str]:
    """The answer: one sentence for each straggler, or why there is none."""
    if not result.stragglers:
        return [_no_straggler(result), *result.remarks]
    return [_straggler(standing) for standing in result.stragglers]


def _straggler(standing: Standing) -> str:
    who = f"Rank {standing.rank}"
    if standing.host:
        who += f" on {standing.host}"
    return (
        f"{who} is late by {milliseconds(standing.late_ns)} ms a step, "
        f"in {standing.late_steps} of {standing.steps} steps: {_CAUSES[standing.cause or Cause.HOST]}."
    )


def _no_straggler(result: Comparison) -> str:
    if not result.conclusive:
        return "Cannot tell whether there is a straggler."
    missed = []
    if result.unseen_ranks:
        missed.append(f"{result.unseen_ranks} other(s) were not recorded")
    if result.uncompared_ranks:
        missed.append(f"rank(s) {compact(result.uncompared_ranks)} could not be compared")
    if missed:
        return f"No straggler among the compared ranks: {'; '.join(missed)}. A wait for those looks like transfer."
    if result.remarks:
        return "No steady straggler."
    return "No straggler."


def _style_of_answer(result: Comparison) -> Style:
    if result.stragglers:
        return Style.BAD
    if not result.conclusive or result.remarks or result.uncompared_ranks:
        return Style.DOUBTFUL
    return Style.GOOD


def _show_standings(page: Page, standings: list[Standing], top: int) -> None:
    stragglers_first = sorted(standings, key=lambda standing: (standing.cause is None, -standing.late_ns))
    shown = first(stragglers_first, top)
    page.table(_HEADER, map(_cells, shown))
    if len(shown) < len(standings):
        page.line(f"  The latest {len(shown)} of {len(standings)} ranks. --top 0 shows all.", Style.DIM)


def _cells(standing: Standing) -> list[str]:
    return [
        str(standing.rank),
        milliseconds(standing.late_ns),
        f"{standing.late_steps}/{standing.steps}",
        milliseconds(standing.wall_ns),
        milliseconds(standing.compute_ns),
        milliseconds(standing.input_ns),
        milliseconds(standing.wait_ns),
        milliseconds(standing.transfer_ns),
        standing.group,
    ]
